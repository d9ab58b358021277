/** A client's settings are parsed from its URL. */

import { readFileSync } from "node:fs";
import type { ConnectionOptions } from "node:tls";

/** `host:port`, with no brackets around the host. */
export type Address = string;

export interface Credentials {
  username?: string;
  password?: string;
}

export interface Settings {
  addresses: Address[];
  credentials: Credentials;
  db: number;
  tls?: ConnectionOptions;
  group?: string;
  read: string;
  /** The command that asks for replicas, if any. */
  durability?: string[];
  timeoutMs?: number;
  coordinatorPassword?: string;
}

const FILES = ["tls_ca", "tls_cert", "tls_key"];
const NUMBERS = ["replicas", "replicas_timeout_ms", "timeout_ms"];
const PARAMETERS = [...NUMBERS, "group", "read", "coordinator_password", ...FILES];
const READ_POLICIES = ["primary", "prefer-replica", "replica"];

export function hostAndPort(address: Address): { host: string; port: number } {
  const colon = address.lastIndexOf(":");
  return { host: address.slice(0, colon), port: Number(address.slice(colon + 1)) };
}

/** No error quotes a value: in a mistyped URL, any part can be the password. */
export function parseUrl(url: string): Settings {
  const parts = /^redis(s?):\/\/(?:([^/?]*)@)?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/.exec(url);
  if (!parts) throw new TypeError("the URL must begin with redis:// or rediss://");
  const [, secure, user = "", hosts = "", db, query] = parts;
  const [username = "", ...password] = user.split(":");
  const given = Object.fromEntries(new URLSearchParams(query));
  for (const [name, value] of Object.entries(given)) {
    if (!PARAMETERS.includes(name)) {
      throw new TypeError(`unknown parameter. The URL takes ${PARAMETERS.join(", ")}`);
    }
    if (NUMBERS.includes(name)) wholeNumber(name, value);
    if (FILES.includes(name) && !secure) throw new TypeError("the tls_ parameters need rediss://");
  }
  const { read = "primary", replicas = "0", replicas_timeout_ms: replicasTimeoutMs } = given;
  if (!READ_POLICIES.includes(read)) {
    throw new TypeError(`read must be one of ${READ_POLICIES.join(", ")}`);
  }
  const [ca, cert, key] = FILES.map((name) => given[name] && readFileSync(given[name]));
  const timeout = replicasTimeoutMs ? ["TIMEOUT", replicasTimeoutMs] : [];
  return {
    addresses: hosts.split(",").map(address),
    credentials: {
      username: decodeURIComponent(username) || undefined,
      password: decodeURIComponent(password.join(":")) || undefined,
    },
    db: wholeNumber("the database", db || "0"),
    tls: secure ? { ca, cert, key } : undefined,
    group: given.group,
    read,
    durability: Number(replicas)
      ? ["client", "DURABILITY", "REPLICAS", replicas, ...timeout]
      : undefined,
    timeoutMs: Number(given.timeout_ms) || undefined,
    coordinatorPassword: given.coordinator_password,
  };
}

function address(text: string): Address {
  const url = URL.canParse(`redis://${text}`) ? new URL(`redis://${text}`) : undefined;
  if (!url?.hostname) throw new TypeError("each address in the URL must be host or host:port");
  return `${url.hostname.replace(/[[\]]/g, "")}:${url.port || 6379}`;
}

function wholeNumber(name: string, text: string): number {
  if (!/^\d+$/.test(text)) throw new TypeError(`${name} must be a whole number`);
  return Number(text);
}
