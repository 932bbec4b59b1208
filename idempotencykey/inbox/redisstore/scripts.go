package redisstore

import "github.com/redis/go-redis/v9"

// A record is a hash with the fields below. Times are Unix milliseconds, by the caller's
// clock, which decides whether a record has expired. Redis's own expiry only frees space.
// Owners are compared as text, because Lua's numbers would round them.
//
// go-redis sends a script again if its answer is lost, so each is safe to run twice.
var recordFields = []string{"state", "fingerprint", "owner", "lease_until", "expires_at", "answer"}

// prelude reads the record KEYS[1] at the time ARGV[1].
const prelude = `
local now = tonumber(ARGV[1])
local record = redis.call('HMGET', KEYS[1], 'state', 'fingerprint', 'owner', 'lease_until', 'expires_at', 'answer')
local state, fingerprint, owner = record[1], record[2], record[3]
local live = state and tonumber(record[5]) > now
local abandoned = live and state == 'claimed' and tonumber(record[4]) <= now

local function write(expires, ...)
	redis.call('HSET', KEYS[1], 'expires_at', expires, ...)
	redis.call('PEXPIRE', KEYS[1], string.format('%.0f', math.max(tonumber(expires) - now, 1)))
end
`

// readInfo reads one line of INFO.
const readInfo = `
local function info(section, name)
	return string.match(redis.call('INFO', section), '\n' .. name .. ':([^\r\n]*)') or 'not reported'
end
`

var (
	evictionScript = redis.NewScript(readInfo + `return info('memory', 'maxmemory_policy')`)

	// It keeps a hash with the time, in Unix microseconds, since which no record has been
	// lost, and with what was then true of the server. A restart or a failover changes the
	// server's run_id, an eviction its count of them, and a flush deletes the hash.
	// A primary that has been a replica in between keeps its run_id, but has a new replication
	// id. That has a field of its own, so that an earlier release can share the hash.
	//
	// It takes a new random token, a token that the caller has seen, and a time. If there
	// has been a loss, it only leaves the new token: the call may have been held up, and its
	// time be from before the loss. A caller that has seen the token sets the time.
	beganScript = redis.NewScript(readInfo + `
local server = info('server', 'run_id') .. ' ' .. info('stats', 'evicted_keys')
local replication = info('replication', 'master_replid')
local noted = redis.call('HMGET', KEYS[1], 'at', 'server', 'token', 'replication')
if noted[2] ~= server or noted[4] ~= replication then
	redis.call('HSET', KEYS[1], 'at', '', 'server', server, 'replication', replication, 'token', ARGV[1])
	return {'', ARGV[1]}
end
if noted[1] == '' and noted[3] == ARGV[2] then
	noted[1] = ARGV[3]
	redis.call('HSET', KEYS[1], 'at', noted[1])
end
return {noted[1], noted[3]}`)

	// It takes the owner, fingerprint, lease's end, expiry, note, and whether to take over.
	// It returns the record in the way, or an empty list if the claim was granted.
	claimScript = redis.NewScript(prelude + `
local granted = not live
if ARGV[7] == '1' then
	granted = abandoned and fingerprint == ARGV[3]
end
if not granted and not (live and state == 'claimed' and owner == ARGV[2]) then
	return record
end
write(ARGV[5], 'state', 'claimed', 'owner', ARGV[2], 'fingerprint', ARGV[3], 'lease_until', ARGV[4], 'answer', ARGV[6])
return {}`)

	// The rest take the owner first, and return 0 if the record is not theirs to change.

	// It takes the lease's end and the expiry.
	leaseScript = redis.NewScript(prelude + `
if owner ~= ARGV[2] or state ~= 'claimed' then return 0 end
write(ARGV[4], 'lease_until', ARGV[3])
return 1`)

	// It takes the state, the answer and the expiry.
	saveScript = redis.NewScript(prelude + `
if owner ~= ARGV[2] then return 0 end
write(ARGV[5], 'state', ARGV[3], 'answer', ARGV[4])
return 1`)

	freeScript = redis.NewScript(prelude + `
if owner ~= ARGV[2] then return 0 end
return redis.call('DEL', KEYS[1])`)

	releaseScript = redis.NewScript(prelude + `
if owner ~= ARGV[2] or not (abandoned or live and state == 'failed') then return 0 end
return redis.call('DEL', KEYS[1])`)

	// It takes the answer and the expiry.
	settleScript = redis.NewScript(prelude + `
if owner ~= ARGV[2] or not (abandoned or live and state == 'failed') then return 0 end
write(ARGV[4], 'state', 'settled', 'owner', '-1', 'answer', ARGV[3])
return 1`)

	// As a script with a key, a scan reaches the shard of a cluster that has the records.
	scanScript = redis.NewScript(`
local page = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000)
table.insert(page[2], 1, page[1])
return page[2]`)
)
