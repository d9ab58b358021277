/** Discovery finds the shards, primaries and replicas behind the addresses in a URL. */

import { hasCode, ServerError, Unavailable } from "./errors";
import { Probe } from "./probe";
import type { Address, Settings } from "./settings";

export interface Shard {
  primary: Address;
  replicas: Address[];
  slots: [first: number, last: number][];
}

export interface Layout {
  isSharded: boolean;
  shards: [Shard, ...Shard[]];
  reportedBy: Address;
}

type Role = ["sentinel", string[]] | ["master", number, string[][]] | ["slave"];

export function members(layout: Layout): Address[] {
  const primaries = layout.shards.map((shard) => shard.primary);
  return [...primaries, ...layout.shards.flatMap((shard) => shard.replicas)];
}

export class Discovery {
  /** Whether the primary can change, so that each new connection must look it up. */
  followsPrimary: boolean;
  private members: Address[] = [];
  private group?: string;

  constructor(readonly settings: Settings) {
    this.followsPrimary = settings.addresses.length > 1;
    this.group = settings.group;
  }

  probe(address: Address): Promise<Probe> {
    return Probe.open(this.settings, address, this.settings.credentials);
  }

  async call<T>(address: Address, name: string, ...words: string[]): Promise<T> {
    return (await this.probe(address)).using((probe) => probe.call(name, ...words));
  }

  async info(address: Address): Promise<Record<string, string | undefined>> {
    const lines = (await this.call<string>(address, "info", "server")).split("\r\n");
    return Object.fromEntries(lines.map((line) => line.split(":") as [string, string]));
  }

  async discover(): Promise<Layout> {
    const problems = [];
    for (const address of new Set([...this.settings.addresses, ...this.members])) {
      try {
        const layout = await this.ask(address);
        if (layout.isSharded) this.members = members(layout);
        return layout;
      } catch (error) {
        if (hasCode(error, "WRONGPASS", "NOAUTH")) throw error;
        problems.push(`${address}: ${(error as Error).message}`);
      }
    }
    throw new Unavailable(`found no primary. ${problems.join("; ")}`);
  }

  private async ask(address: Address): Promise<Layout> {
    const { group, coordinatorPassword, addresses } = this.settings;
    if ((group ?? coordinatorPassword) && addresses.includes(address)) {
      return this.askCoordinator(address);
    }
    try {
      const layout = await this.askServer(address);
      if (layout) return layout;
    } catch (error) {
      // The address may be a coordinator, which does not know the servers' users.
      if (!(error instanceof ServerError && (await this.isOpenCoordinator(address)))) throw error;
    }
    return this.askCoordinator(address);
  }

  private async isOpenCoordinator(address: Address): Promise<boolean> {
    const probe = await Probe.open(this.settings, address, {});
    const role = await probe.using(() => probe.call<Role>("role")).catch(() => []);
    return role[0] === "sentinel";
  }

  private async askCoordinator(address: Address): Promise<Layout> {
    const password = this.settings.coordinatorPassword;
    const probe = await Probe.open(this.settings, address, { password });
    return probe.using(async () => {
      const role = await probe.call<Role>("role");
      if (role[0] !== "sentinel") throw new Unavailable("it is no coordinator");
      this.followsPrimary = true;
      let problem: Error = new Unavailable("it knows no such group");
      const groups = this.group ? [this.group] : role[1];
      for (const name of groups) {
        try {
          const at = await probe.call<string[] | null>("sentinel", "get-master-addr-by-name", name);
          const layout = at && (await this.askServer(at.join(":")));
          if (!layout) continue;
          if (groups.length > 1 && !(await this.info(layout.reportedBy)).ruvio_cluster_group) {
            throw new Unavailable("it has several groups, so the URL must name one");
          }
          // The client keeps to this group, even if the coordinators later manage more.
          if (!layout.isSharded) this.group = name;
          return layout;
        } catch (error) {
          problem = error as Error;
        }
      }
      throw problem;
    });
  }

  /** Asks a server for the layout. Returns nothing if the address is a coordinator's. */
  private async askServer(address: Address): Promise<Layout | undefined> {
    return (await this.probe(address)).using(async (probe) => {
      const role = await probe.call<Role>("role").catch((error): Role => {
        if (this.followsPrimary || !hasCode(error, "NOPERM")) throw error;
        return ["master", 0, []];
      });
      if (role[0] === "sentinel") return undefined;
      try {
        const shards = parseNodes(await probe.call("cluster", "nodes"));
        return { isSharded: true, shards, reportedBy: address };
      } catch (error) {
        if (!(error instanceof ServerError) || hasCode(error, "CLUSTERDOWN")) throw error;
      }
      if (this.followsPrimary && role[0] !== "master") {
        throw new Unavailable(`${address} is a replica`);
      }
      const replicas =
        role[0] === "master" ? role[2].map((entry) => entry.slice(0, 2).join(":")) : [];
      const shard: Shard = { primary: address, replicas, slots: [[0, 16383]] };
      return { isSharded: false, shards: [shard], reportedBy: address };
    });
  }
}

/** Each line is `id host:port@bus flags primary ping pong epoch link slots...`. */
function parseNodes(text: string): Layout["shards"] {
  const nodes = text.split("\n").map((line) => line.trim().split(" "));
  const address = ([, word = ""]: string[]) => word.replace(/@.*|[[\]]/g, "");
  const slots = (word: string): [number, number] => {
    const [first, last = first] = word.split("-");
    return [Number(first), Number(last)];
  };
  const [first, ...others] = nodes
    .filter((node) => node[2]?.split(",").includes("master"))
    .map((node) => ({
      primary: address(node),
      replicas: nodes.filter((other) => other[3] === node[0]).map(address),
      slots: node.slice(8).map(slots),
    }));
  if (!first) throw new Unavailable("it names no primary");
  return [first, ...others];
}
