// Uses node-redis as programs do, and fails if a result is not what Redis would give.
//
//   npm ci && node use-node-redis.js URL
'use strict';

const { deepEqual: same, ok, rejects } = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const { createClient, defineScript, WatchError } = require('redis');

const transfer = defineScript({
  NUMBER_OF_KEYS: 2,
  SCRIPT: "return {redis.call('decrby', KEYS[1], ARGV[1]), redis.call('incrby', KEYS[2], ARGV[1])}",
  parseCommand(parser, from, to, amount) {
    parser.pushKeys([from, to]);
    parser.push(String(amount));
  },
});

async function main(url) {
  const r = await createClient({ url, scripts: { transfer } }).connect();
  const other = await r.duplicate().connect();

  same(await r.set('text', 'é\r\n'), 'OK');
  same(await r.get('text'), 'é\r\n');
  same(await r.set('text', 'other', { condition: 'NX' }), null);
  same(await r.mSet({ apple: '10', zebra: '0' }), 'OK');
  same(await r.mGet(['apple', 'absent', 'zebra']), ['10', null, '0']);
  await rejects(r.incr('text'), /value is not an integer/);

  await r.set('session', 'a', { expiration: { type: 'EX', value: 3600 } });
  ok((await r.ttl('session')) > 3400);
  same(await r.pExpire('session', 1), 1);
  while (await r.exists('session')) await sleep(1);

  const transact = () => r.multi().decrBy('apple', 3).incrBy('zebra', 3).exec();
  await r.watch(['apple', 'zebra']);
  await other.incr('apple');
  await rejects(transact(), WatchError);
  await r.watch(['apple', 'zebra']);
  same(await transact(), [8, 3]);

  same(await r.transfer('apple', 'zebra', 2), [6, 5]);
  same(await other.evalSha(transfer.SHA1, { keys: ['apple', 'zebra'], arguments: ['1'] }), [5, 6]);

  // Commands that are made in one tick go as a pipeline.
  const keys = Array.from({ length: 100 }, (_, i) => `page:${String(i).padStart(3, '0')}`);
  const replies = await Promise.all(keys.flatMap((key) => [r.set(key, 'v'), r.incr('count')]));
  same(replies, keys.flatMap((_, i) => ['OK', i + 1]));
  const found = [];
  for await (const page of r.scanIterator({ MATCH: 'page:*', COUNT: 30 })) found.push(...page);
  same(found.sort(), keys);

  await r.set('done', 'yes');
  await Promise.all([r.close(), other.close()]);
}

main(process.argv[2]);
