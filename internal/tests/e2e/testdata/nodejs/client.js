// A client made from the .proto files alone, over TLS with a token.
//
//   npm ci && node client.js PROTO_DIR HOST:PORT
//
// HEATSINK_TLS_CA names the cluster's ca.crt. HEATSINK_TOKEN may write tenant "shop"
// and read tenant "catalog".
'use strict';

const assert = require('node:assert/strict');
const fs = require('node:fs');
const { promisify } = require('node:util');
const grpc = require('@grpc/grpc-js');
const loader = require('@grpc/proto-loader');

const [protoDir, endpoint] = process.argv.slice(2);
const { KV, Admin } = grpc.loadPackageDefinition(
  loader.loadSync(['heatsink/v1/kv.proto', 'heatsink/v1/admin.proto'], {
    includeDirs: [protoDir],
    longs: String,
    defaults: true,
    oneofs: true,
  }),
).heatsink.v1;

// connect returns a function that makes one call and gives a promise of its reply.
function connect(Service, token) {
  const bearer = grpc.credentials.createFromMetadataGenerator((_, done) => {
    const metadata = new grpc.Metadata();
    metadata.set('authorization', `Bearer ${token}`);
    done(null, metadata);
  });
  const tls = grpc.credentials.createSsl(fs.readFileSync(process.env.HEATSINK_TLS_CA));
  const client = new Service(endpoint, grpc.credentials.combineChannelCredentials(tls, bearer));
  return (method, request) => promisify(client[method]).call(client, request, { deadline: Date.now() + 60_000 });
}

async function main() {
  const kv = connect(KV, process.env.HEATSINK_TOKEN);
  const tenant = 'shop';
  const bytes = (text) => Buffer.from(text);

  const key = bytes('fruit/melon');
  const { version } = await kv('put', { tenant, key, value: bytes('ripe'), ttl: { seconds: 3600 } });
  const item = await kv('get', { tenant, key });
  assert.deepEqual([item.found, item.value.toString(), item.version], [true, 'ripe', version]);
  assert.ok(item.expireTime.seconds > Date.now() / 1000);
  await assert.rejects(kv('put', { tenant, key, value: bytes('sour'), ifVersion: 0 }), { code: grpc.status.FAILED_PRECONDITION });

  const restock = { tenant, key: bytes('stock'), delta: 5, requestId: 'delivery-1' };
  assert.equal((await kv('increment', restock)).value, '5');
  assert.equal((await kv('increment', restock)).value, '5');

  const { results } = await kv('batch', {
    tenant,
    calls: [{ put: { key: bytes('fruit/plum'), value: bytes('sour') } }, { increment: { key: bytes('stock'), delta: -6, min: 0 } }],
  });
  assert.equal(results[0].response, 'put');
  assert.equal(results[1].status.code, grpc.status.OUT_OF_RANGE);

  const { items } = await kv('scan', { tenant, prefix: bytes('fruit/') });
  assert.deepEqual(items.map((found) => found.key.toString()), ['fruit/melon', 'fruit/plum']);

  const denied = { code: grpc.status.PERMISSION_DENIED };
  assert.equal((await kv('get', { tenant: 'catalog', key })).found, false);
  await assert.rejects(kv('put', { tenant: 'catalog', key }), denied);
  await assert.rejects(kv('get', { tenant: 'payroll', key }), denied);
  await assert.rejects(connect(Admin, process.env.HEATSINK_TOKEN)('status', {}), denied);
  await assert.rejects(connect(KV, 'mistyped')('get', { tenant, key }), { code: grpc.status.UNAUTHENTICATED });
  console.log('all calls were answered as they should be');
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
