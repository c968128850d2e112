// A flash sale by a client made from the .proto files alone, while nodes are killed.
//
//   npm ci && node sale.js PROTO_DIR HOST:PORT...
//
// Each line of standard input is the process id of a node. A wave of buyers then begins, and the
// node is killed in the middle of it. Once each buyer has an answer, a line is printed. At the end
// of the input, the script checks that there is exactly one order for each unit of the stock.
'use strict';

const assert = require('node:assert/strict');
const readline = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');
const { promisify } = require('node:util');
const grpc = require('@grpc/grpc-js');
const loader = require('@grpc/proto-loader');

const STOCK = 500;
const WAVE = 200;
const AT_ONCE = 32;

const [protoDir, ...endpoints] = process.argv.slice(2);
const { KV } = grpc.loadPackageDefinition(
  loader.loadSync('heatsink/v1/kv.proto', { includeDirs: [protoDir], longs: String, defaults: true, oneofs: true }),
).heatsink.v1;
const nodes = endpoints.map((endpoint) => new KV(endpoint, grpc.credentials.createInsecure(), { 'grpc.max_reconnect_backoff_ms': 200 }));

const { UNAVAILABLE, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, CANCELLED, INTERNAL, OUT_OF_RANGE } = grpc.status;
const stockKey = Buffer.from('stock/lamp');
let turn = 0;
let retries = 0;

// call repeats a request at one node after another, until it has a definite answer.
async function call(method, request) {
  for (const giveUp = Date.now() + 60_000; ; retries++) {
    const node = nodes[turn++ % nodes.length];
    try {
      return await promisify(node[method]).call(node, { tenant: 'shop', ...request }, { deadline: Date.now() + 10_000 });
    } catch (error) {
      if (![UNAVAILABLE, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, CANCELLED, INTERNAL].includes(error.code) || Date.now() > giveUp) throw error;
      await sleep(20);
    }
  }
}

// checkout gives the stock that the order left, or null if the item is sold out. Only the request id
// keeps a repeat from taking a second unit.
async function checkout(order) {
  const calls = [{ put: { key: Buffer.from(order), value: Buffer.from('lamp') } }, { increment: { key: stockKey, delta: -1, min: 0 } }];
  try {
    return Number((await call('txn', { requestId: order, calls })).results[1].increment.value);
  } catch (error) {
    if (error.code === OUT_OF_RANGE) return null;
    throw error;
  }
}

async function forEachAtOnce(items, work) {
  const left = items.values();
  await Promise.all(Array.from({ length: AT_ONCE }, async () => { for (const item of left) await work(item); }));
}

async function main() {
  await call('put', { key: stockKey, value: Buffer.from(String(STOCK)), requestId: 'delivery' });
  const answers = new Map();
  for await (const pid of readline.createInterface({ input: process.stdin })) {
    const before = answers.size;
    await forEachAtOnce(Array.from({ length: WAVE }, (_, i) => `order/${before + i}`), async (order) => {
      answers.set(order, await checkout(order));
      if (answers.size === before + WAVE / 4) process.kill(Number(pid), 'SIGKILL');
    });
    console.log(`${answers.size} buyers have an answer, after ${retries} retries`);
  }
  assert.ok(answers.size > STOCK && retries > 0, 'the sale must sell out, and meet a dead node');

  const sold = [...answers].filter(([, left]) => left !== null);
  assert.deepEqual(sold.map(([, left]) => left).sort((a, b) => a - b), [...Array(STOCK).keys()], 'each unit is sold once');
  await forEachAtOnce([...answers], async ([order, left]) => assert.equal(await checkout(order), left, `a repeat of ${order}`));
  assert.equal((await call('get', { key: stockKey })).value.toString(), '0');
  const orders = [];
  let pageToken = '';
  do {
    const page = await call('scan', { prefix: Buffer.from('order/'), pageToken });
    orders.push(...page.items.map((item) => item.key.toString()));
    pageToken = page.nextPageToken;
  } while (pageToken);
  assert.deepEqual(orders, sold.map(([order]) => order).sort(), 'exactly the buyers who were told so have an order');
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
