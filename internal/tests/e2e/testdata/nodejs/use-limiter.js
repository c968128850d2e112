// Has callers on each server use up one limit of rate-limiter-flexible, and prints how many calls it admitted.
// Half of them use ioredis, and half node-redis.
//
//   npm ci && node use-limiter.js URL...
'use strict';

const { equal, ok } = require('node:assert/strict');
const IORedis = require('ioredis');
const { createClient } = require('redis');
const { RateLimiterRedis, RateLimiterRes } = require('rate-limiter-flexible');

const limit = { points: 1000, duration: 3600 };
const callersEach = 4;
let admitted = 0;

async function callUntilDenied(limiter) {
  try {
    while (admitted <= limit.points) {
      await limiter.consume('user:7');
      admitted++;
    }
  } catch (denial) {
    if (!(denial instanceof RateLimiterRes)) throw denial;
    equal(denial.remainingPoints, 0);
    ok(denial.msBeforeNext > 0);
  }
}

async function main(urls) {
  const ioredis = urls.map((url) => new IORedis(url));
  const nodeRedis = await Promise.all(urls.map((url) => createClient({ url }).connect()));
  const limiters = [
    ...ioredis.map((storeClient) => new RateLimiterRedis({ ...limit, storeClient })),
    ...nodeRedis.map((storeClient) => new RateLimiterRedis({ ...limit, storeClient, useRedisPackage: true })),
  ];
  await Promise.all(limiters.flatMap((limiter) => Array.from({ length: callersEach }, () => callUntilDenied(limiter))));
  console.log(String(admitted));
  await Promise.all([...ioredis.map((r) => r.quit()), ...nodeRedis.map((r) => r.close())]);
}

main(process.argv.slice(2));
