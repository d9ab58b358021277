import type { Discovery } from "./discovery";
import { Unavailable } from "./errors";
import type { Address } from "./settings";

/** A directory tells a change stream where each shard's primary is. */
export class Directory {
  addresses = new Map<string, Address>();
  problem?: Error;
  completeRefreshes = 0;

  constructor(readonly discovery: Discovery) {}

  /** Looks all primaries up again. A shard is dropped only if all other shards have answered. */
  async refresh(): Promise<void> {
    const found = new Map<string, Address>();
    let problem: Error | undefined;
    const note = (error: Error) => void (problem = error);
    const layout = await this.discovery.discover().catch(note);
    for (const { primary } of layout?.shards ?? []) {
      await this.nameAt(primary).then((name) => found.set(name, primary), note);
    }
    this.addresses = problem ? new Map([...this.addresses, ...found]) : found;
    this.problem = problem;
    if (!problem) this.completeRefreshes++;
  }

  private async nameAt(address: Address): Promise<string> {
    const { ruvio_shard_id: number, ruvio_cluster_group: group } =
      await this.discovery.info(address);
    if (!number) throw new Unavailable(`${address} is no Ruvio server`);
    return group ? `${group}/${number}` : number;
  }

  /** Returns the shard's primary. Returns nothing for a removed shard, and throws if the last
   * refresh failed to tell whether the shard still exists. */
  locate(shard: string): Address | undefined {
    const address = this.addresses.get(shard);
    if (!address && this.problem) throw this.problem;
    return address;
  }
}
