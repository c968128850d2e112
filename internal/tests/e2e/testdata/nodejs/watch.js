// A copy of a prefix, kept by a client made from the .proto files alone.
//
//   npm ci && node watch.js PROTO_DIR PREFIX HOST:PORT...
//
// It prints the copy as a line of JSON each time that it is synced.
'use strict';

const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const grpc = require('@grpc/grpc-js');
const loader = require('@grpc/proto-loader');

const [protoDir, prefix, ...endpoints] = process.argv.slice(2);
const { KV } = grpc.loadPackageDefinition(
  loader.loadSync('heatsink/v1/kv.proto', { includeDirs: [protoDir], longs: String, defaults: true }),
).heatsink.v1;

async function main() {
  const clients = endpoints.map((endpoint) => new KV(endpoint, grpc.credentials.createInsecure()));
  const copy = new Map();
  const versions = new Map();
  let cursor = '';
  let resets = 0;
  for (let streams = 1; ; streams++) {
    try {
      for await (const response of clients[(streams - 1) % clients.length].watch({ prefix: Buffer.from(prefix), cursor })) {
        if (response.reset) {
          copy.clear();
          resets++;
        }
        for (const event of response.events) {
          const key = event.key.toString();
          if (event.deleted) {
            copy.delete(key);
            continue;
          }
          assert.ok(BigInt(event.version) >= (versions.get(key) ?? 0n), `${key} went back`);
          versions.set(key, BigInt(event.version));
          copy.set(key, event.value.toString());
        }
        cursor = response.cursor;
        if (response.synced) {
          console.log(JSON.stringify({ streams, resets, copy: Object.fromEntries(copy) }));
        }
      }
    } catch (error) {
      if (error.code !== grpc.status.UNAVAILABLE && error.code !== grpc.status.RESOURCE_EXHAUSTED) {
        throw error;
      }
    }
    await sleep(100);
  }
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
