-- Each line is a script that Valkey and Heatsink must answer alike. KEYS is {a, z} and ARGV is {"3", "x y"}.
return {1, 2.9, -2.9, "x", true, false, nil, 5}
return {KEYS, ARGV, #KEYS, {}, {{1}}}
return {ok = "fine"}
return {err = "MINE went wrong"}
return {redis.status_reply("fine"), redis.error_reply("MINE no"), redis.error_reply("oneword")}
return {double = 3.5}
return {map = {a = 1}}
return {set = {a = true}}
redis.setresp(3) return {true, false, redis.call("get", "absent") == nil}
return {redis.call("set", KEYS[1], 1.5), redis.call("get", KEYS[1]), redis.call("get", "absent") == false}
redis.call("set", KEYS[1], 1700000000123456) return redis.call("get", KEYS[1])
redis.call("set", KEYS[1], 0.1 + 0.2) return redis.call("get", KEYS[1])
redis.call("set", KEYS[1], "x") return redis.pcall("incr", KEYS[1])
redis.call("set", KEYS[1], "x") return {pcall(redis.call, "incr", KEYS[1])}
redis.call("set", KEYS[2], "kept") redis.call("incr", KEYS[2])
return redis.call("get", KEYS[2])
redis.call("mset", "m1", 1, "m2", 2) local k = redis.call("keys", "m?") table.sort(k) return {k, redis.call("del", unpack(k)), redis.call("keys", "m?")}
return redis.call("nosuchcommand")
return redis.call("get")
return redis.call("get", {})
return redis.call()
return #redis.call("time")
return redis.sha1hex("abc")
redis.replicate_commands() redis.log(redis.LOG_DEBUG, "x") return 1
error("plain")
error({err = "MINE raised"})
return (
x = 1
return y
string.x = 1
rawset(_G, "x", 1)
setmetatable(_G, nil)
return nil .. "x"
return {tostring(1e15), tostring(1e14), tostring(123456789012345678), tostring(0.1), tostring(1/3), tostring(-0.5), tostring(1e-5), 10 .. "", 2^53 .. ""}
return {tonumber("1e3"), tonumber(" 12 "), tonumber("0x1f"), tonumber("010"), tonumber("z") == nil, tonumber("") == nil, tonumber("ff", 16), tonumber("101", 2)}
return {7 % 3, -7 % 3, 7 % -3, tostring(5.5 % 2), math.floor(-1.5), math.ceil(1.2), math.max(1, 5, ARGV[1]), math.fmod(-7, 3), math.pow(2, 10), ARGV[1] + 1, tostring(math.huge)}
local n = 0 for i = 1, ARGV[1] do n = n + i end for i = 10, 1, -3 do n = n + i end return n
local a, b = 1, 2 a, b = b, a return {a, b}
local t, i = {1, 2, 3}, 1 t[i], t[3] = t[3], t[i] return t
local t = {} t[#t + 1] = "a" t[#t + 1] = "b" t[1700000000] = "c" t[0.5] = "d" return {#t, t[1700000000], t[0.5]}
local function f() return 1, 2, 3 end local function g(...) return ... end return {f(), (f()), "x" .. f(), g(f())}
local function f(...) return select("#", ...), {...} end return {f(1, 2, 3)}
local n = 0 local function f() n = n + 1 error("x") end pcall(f) pcall(f) return n
return {pcall(error, "x", 0)}
return {xpcall(function() error("x", 0) end, function(e) return e .. "!" end)}
return {select(2, pcall(assert, false, "said"))}
local t = setmetatable({}, {__index = function(_, k) return k .. "!" end, __concat = function() return "joined" end, __call = function(_, x) return x end}) return {t.a, "a" .. t, t(4)}
local seen = {} local t = setmetatable({}, {__newindex = seen}) t[1] = "x" return {seen[1], rawget(t, 1) == nil}
local t = {3, 1, 2} table.sort(t) table.insert(t, 4) table.insert(t, 1, 0) return {table.concat(t, ","), table.remove(t), table.remove(t, 1), table.concat(t), table.getn(t)}
local t = {"b", "c", "a"} table.sort(t, function(a, b) return a > b end) return t
return {("abc"):upper(), string.lower("AÉ"), ("abc"):rep(2), ("abc"):reverse(), ("abc"):sub(-2), ("abc"):sub(0, 10), ("abc"):sub(3, 2), ("abc"):len(), string.char(65, 66), ("abc"):byte(1, -1)}
return string.format("%d %5d %-5d| %05d %x %X %o %c %.2f %e %g %s %5s %.2s %q %%", 3.7, 1, 2, "3", 255, 255, 8, 65, 1.005, 1234.5, 1e20, 1, "a", "abc", 'a"\n')
return {string.find("hello", "l"), string.find("a.b", ".", 1, true), string.find("hello", "xyz") == nil, string.find("hello", "(l)(l)")}
return {string.match("k:12:v", "^(%a):(%d+):(.-)$")}
return {string.match("f(a(b)c)d", "%b()"), string.match("THE (quick) fox", "%f[%a]%l+"), string.match("abab", "(ab)%1"), string.match("a]", "[]a]+"), string.match("x", "()")}
return {string.match("a-z", "[%w-]+"), string.match(" \t1", "%S"), string.match("abc", "[^a]+"), string.match("ab", "a?c?b"), string.match("abc", ".", -1)}
local t = {} for k, v in string.gmatch("a=1, b=2", "(%w+)=(%w+)") do t[#t + 1] = k .. v end for e in ("ab"):gmatch("") do t[#t + 1] = e end return t
return {{("abc"):gsub("%w", "%0%0")}, {("abc"):gsub("", "-")}, {("aaa"):gsub("^a", "b")}, {("a b"):gsub("(%w) (%w)", "%2 %1")}, {("abc"):gsub(".", {a = 1}, 2)}, {("ab"):gsub(".", string.upper)}}
return string.find("a", "[a")
return {bit.band(12, 10), bit.bor(1, 2, 4), bit.bxor(5, 1), bit.bnot(0), bit.lshift(1, 31), bit.rshift(-1, 28), bit.arshift(-16, 2), bit.tohex(255, 4), bit.tobit(2^32 + 1)}
return {cjson.encode({1, "a/b\n\1", true, {}, {x = 1.5}, cjson.null}), cjson.encode({[1] = 1, [3] = 3}), cjson.encode("é"), cjson.encode(1e15)}
local v = cjson.decode(' {"a": [1, 2.5e1, null, "\\u00e9\\ud83d\\ude00\\n"], "b": {"c": false}} ') return {v.a[1], v.a[2], v.a[3] == cjson.null, v.a[4], tostring(v.b.c)}
return cjson.decode("[1,]")
return cjson.decode("{} x")
return cjson.encode({[1000] = 1})
return cjson.encode(function() end)
local t, a, b, c = {} local function f() return 1, 2 end t.x, a, b, c = 0, f() t[1], t[2] = t.x return {t.x, a, b, c == nil, t}
local a, b = 0, 1 for _ = 1, 10 do a, b = b, a + b end local x = a x = x > 5 and b or x return {a, b, x}
local fs = {} for i = 1, 3 do local j = i * 2 fs[i] = function() j = j + i return j end end return {fs[1](), fs[1](), fs[3]()}
local s = "a" s = s .. "b" .. s local function f(x) x = x .. x return x end return {s, f(s), s}
local function f(a, b) b = tonumber(b) or 0 a = {a} b = math.max(b, #a) return {a, b} end return f(1, "5")
local t, n = {}, 0 repeat local done = n > 1 n = n + 1 t[n] = n > 1 and "x" or n until done while true do n = n - 1 if n < 1 then break end end return {t, n}
local a, b = nil, false local c = a or b local d = a and 1 or 2 local e = not a and (b or d) return {c == false, d, e, (a == nil) == (b == false)}
