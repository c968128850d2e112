// Uses ioredis as programs do, and fails if a result is not what Redis would give.
//
//   npm ci && node use-ioredis.js URL
'use strict';

const { deepEqual: same, ok, rejects } = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const Redis = require('ioredis');

async function main(url) {
  const r = new Redis(url);
  const other = r.duplicate();

  const bytes = Buffer.from([0, 255, 13, 10]);
  same(await r.set('bytes', bytes), 'OK');
  same(await r.getBuffer('bytes'), bytes);
  same(await r.set('bytes', 'other', 'NX'), null);
  same(await r.mset({ apple: 10, zebra: 0 }), 'OK');
  same(await r.mget('apple', 'absent', 'zebra'), ['10', null, '0']);
  await rejects(r.incr('bytes'), /value is not an integer/);

  await r.set('session', 'a', 'EX', 3600);
  ok((await r.ttl('session')) > 3400);
  same(await r.pexpire('session', 1), 1);
  while (await r.exists('session')) await sleep(1);

  const transfer = () => r.multi().decrby('apple', 3).incrby('zebra', 3).exec();
  await r.watch('apple', 'zebra');
  await other.incr('apple');
  same(await transfer(), null);
  await r.watch('apple', 'zebra');
  same(await transfer(), [[null, 8], [null, 3]]);

  r.defineCommand('transfer', {
    numberOfKeys: 2,
    lua: "return {redis.call('decrby', KEYS[1], ARGV[1]), redis.call('incrby', KEYS[2], ARGV[1])}",
  });
  same(await r.transfer('apple', 'zebra', 2), [6, 5]);
  same(await r.pipeline().transfer('apple', 'zebra', 1).exec(), [[null, [5, 6]]]); // by its hash, this time

  const keys = Array.from({ length: 100 }, (_, i) => `page:${String(i).padStart(3, '0')}`);
  const replies = await r.pipeline(keys.flatMap((key) => [['set', key, 'v'], ['incr', 'count']])).exec();
  same(replies, keys.flatMap((_, i) => [[null, 'OK'], [null, i + 1]]));
  same((await r.scanStream({ match: 'page:*', count: 30 }).toArray()).flat().sort(), keys);

  await r.set('done', 'yes');
  await Promise.all([r.quit(), other.quit()]);
}

main(process.argv[2]);
