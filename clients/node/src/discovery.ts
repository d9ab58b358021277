/** Finds out what is behind the addresses of a URL. */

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
}

type Role = ["sentinel", string[]] | ["master", number, string[][]] | ["slave"];

export function members(layout: Layout): Address[] {
  const primaries = layout.shards.map((shard) => shard.primary);
  return [...primaries, ...layout.shards.flatMap((shard) => shard.replicas)];
}

export class Finder {
  /** Whether the primary can be elsewhere the next time. */
  followsPrimary: boolean;
  private members: Address[] = [];

  constructor(readonly settings: Settings) {
    this.followsPrimary = settings.addresses.length > 1;
  }

  probe(address: Address): Promise<Probe> {
    return Probe.open(this.settings, address, this.settings.credentials);
  }

  async call<T>(address: Address, name: string, ...words: string[]): Promise<T> {
    return (await this.probe(address)).using((probe) => probe.call(name, ...words));
  }

  async survey(): Promise<Layout> {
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
      // A coordinator does not have the servers' users.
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
    const { group, coordinatorPassword: password } = this.settings;
    const probe = await Probe.open(this.settings, address, { password });
    return probe.using(async () => {
      const role = await probe.call<Role>("role");
      if (role[0] !== "sentinel") throw new Unavailable("it is no coordinator");
      this.followsPrimary = true;
      let problem: Error = new Unavailable("it knows no such group");
      for (const name of group ? [group] : role[1]) {
        try {
          const at = await probe.call<string[] | null>("sentinel", "get-master-addr-by-name", name);
          const layout = at && (await this.askServer(at.join(":")));
          if (layout) return layout;
        } catch (error) {
          problem = error as Error;
        }
      }
      throw problem;
    });
  }

  /** Gives nothing if it is a coordinator. */
  private async askServer(address: Address): Promise<Layout | undefined> {
    return (await this.probe(address)).using(async (probe) => {
      const role = await probe.call<Role>("role").catch((error): Role => {
        if (this.followsPrimary || !hasCode(error, "NOPERM")) throw error;
        return ["master", 0, []];
      });
      if (role[0] === "sentinel") return undefined;
      try {
        return { isSharded: true, shards: parseNodes(await probe.call("cluster", "nodes")) };
      } catch (error) {
        if (!(error instanceof ServerError) || hasCode(error, "CLUSTERDOWN")) throw error;
      }
      if (this.followsPrimary && role[0] !== "master") {
        throw new Unavailable(`${address} is a replica`);
      }
      const replicas = role[0] === "master" ? role[2].map((it) => it.slice(0, 2).join(":")) : [];
      return { isSharded: false, shards: [{ primary: address, replicas, slots: [[0, 16383]] }] };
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
