import account from './lua/account.lua';
import amend from './lua/amend.lua';
import anchors from './lua/anchors.lua';
import common from './lua/common.lua';
import credit from './lua/credit.lua';
import eviction from './lua/eviction.lua';
import grants from './lua/grants.lua';
import holders from './lua/holders.lua';
import json from './lua/json.lua';
import limits from './lua/limits.lua';
import list from './lua/list.lua';
import listRequest from './lua/list-request.lua';
import main from './lua/main.lua';
import operations from './lua/operations.lua';
import repairs from './lua/repairs.lua';
import replicas from './lua/replicas.lua';
import request from './lua/request.lua';
import reshape from './lua/reshape.lua';
import scan from './lua/scan.lua';
import seal from './lua/seal.lua';
import storage from './lua/storage.lua';
import time from './lua/time.lua';
import turns from './lua/turns.lua';
import windows from './lua/windows.lua';

/** Makes a file that returns a table into a function `name()`, which runs the file when it is first called. */
function onFirstUse(name: string, source: string): string {
  return `local ${name}Loaded local function ${name}() ${name}Loaded = ${name}Loaded or (function() ${source} end)() return ${name}Loaded end`;
}

const CREDIT = [onFirstUse('json', json), onFirstUse('grants', credit + grants + seal)].join('\n');

/**
 * Redis runs one chunk and has no `require`, so the files are joined. Each may use the locals of those before it. Every
 * call defines its functions afresh, so those that few calls need are put off. That saves 7% of a small call's instructions.
 */
export const SCRIPT: string = [
  common,
  request,
  time,
  limits,
  account,
  CREDIT,
  onFirstUse('reshaping', reshape),
  windows,
  onFirstUse('anchors', anchors),
  holders,
  onFirstUse('turns', turns),
  eviction,
  storage,
  operations,
  onFirstUse('amending', amend),
  onFirstUse('repairs', repairs),
  onFirstUse('replicas', replicas),
  main,
].join('\n');

export const LIST_SCRIPT: string = [common, listRequest, time, account, CREDIT, windows, holders, list].join('\n');

export const SCAN_SCRIPT: string = scan;

export const GRANT_IDS_SCRIPT = "return redis.call('HKEYS', KEYS[1])";
