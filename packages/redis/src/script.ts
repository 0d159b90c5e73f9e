import account from './lua/account.lua';
import eviction from './lua/eviction.lua';
import holders from './lua/holders.lua';
import main from './lua/main.lua';
import operations from './lua/operations.lua';
import request from './lua/request.lua';
import reshape from './lua/reshape.lua';
import scan from './lua/scan.lua';
import storage from './lua/storage.lua';
import turns from './lua/turns.lua';
import windows from './lua/windows.lua';

/** Redis runs one chunk and has no `require`, so the files are joined. Each may use the locals of those before it. */
export const SCRIPT: string = [
  request,
  account,
  reshape,
  windows,
  holders,
  turns,
  eviction,
  storage,
  operations,
  main,
].join('\n');

export const SCAN_SCRIPT: string = scan;
