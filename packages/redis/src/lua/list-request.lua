-- The arguments of one step of a listing. That script only reads, and needs no batch.

-- The second key is the start that all of the limit's keys have. Passed as a key, it gets any prefix that the client adds.
local PROCESSES_KEY, KEY_START = KEYS[1], KEYS[2]
-- With a cursor of 'one', only the account of `scope` is wanted.
local cursor, keysPerStep, scope, givenTime, limitJson = unpack(ARGV)
local limit = cjson.decode(limitJson)
-- No process has this id, so every holder counts as another's.
local thisProcess = 0
