import type { Finder } from "./discovery";
import { Unavailable } from "./errors";
import type { Address } from "./settings";

/** Where each shard's primary is. */
export class Directory {
  addresses = new Map<string, Address>();
  problem?: Error;
  wholeSurveys = 0;

  constructor(readonly finder: Finder) {}

  /** Forgets a shard only when all the others have answered. */
  async survey(): Promise<void> {
    const found = new Map<string, Address>();
    let problem: Error | undefined;
    const note = (error: Error) => void (problem = error);
    const layout = await this.finder.survey().catch(note);
    for (const { primary } of layout?.shards ?? []) {
      await this.nameAt(primary).then((name) => found.set(name, primary), note);
    }
    this.addresses = problem ? new Map([...this.addresses, ...found]) : found;
    this.problem = problem;
    if (!problem) this.wholeSurveys++;
  }

  private async nameAt(address: Address): Promise<string> {
    const { ruvio_shard_id: number, ruvio_cluster_group: group } = await this.finder.info(address);
    if (!number) throw new Unavailable(`${address} is no Ruvio server`);
    return group ? `${group}/${number}` : number;
  }

  /** Gives nothing if the shard has been removed, and throws if that is not known. */
  locate(shard: string): Address | undefined {
    const address = this.addresses.get(shard);
    if (!address && this.problem) throw this.problem;
    return address;
  }
}
