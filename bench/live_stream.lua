-- Has wrk send corrections at a steady rate until a file appears, and then wait for every answer,
-- so that the caller knows exactly which were sent. It prints "flowing" at the first answer, and
-- ends with a line of JSON.
--
-- The arguments are the CSV header, a file of trades' attributes, a file of vectors, the number of
-- the first correction, the corrections a second, and the file that stops the stream.

local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long secs, nanos; } instant;
  int clock_gettime(int clock, instant *now);
  int access(const char *path, int mode);
]])

local CLOCK_MONOTONIC, F_OK = 1, 0
local NEVER_MS = 24 * 3600 * 1000

local head, header, trades, vectors, first, period_ms, stop_file
local scheduled, sent, answered, errors = 0, 0, 0, 0
local start_ms, window_ms, window_corrections
local instant = ffi.new("instant")

local function now_ms()
  ffi.C.clock_gettime(CLOCK_MONOTONIC, instant)
  return tonumber(instant.secs) * 1000 + tonumber(instant.nanos) / 1e6
end

local function read_lines(path)
  local lines = {}
  for line in io.lines(path) do
    table.insert(lines, line)
  end
  return lines
end

function init(arguments)
  local bodiless = wrk.format("POST", nil, { ["Content-Type"] = "text/csv" })
  head = bodiless:sub(1, -#"\r\n" - 1) .. "Content-Length: "
  header, trades, vectors = arguments[1], read_lines(arguments[2]), read_lines(arguments[3])
  first, period_ms, stop_file = tonumber(arguments[4]), 1000 / tonumber(arguments[5]), arguments[6]
end

-- Gives a free connection the next slot on the clock, so slow answers do not lower the rate offered.
function delay()
  if window_ms then
    return NEVER_MS
  end
  start_ms = start_ms or now_ms()
  scheduled = scheduled + 1
  return math.max(0, math.floor(start_ms + scheduled * period_ms - now_ms()))
end

-- `Stream._correction` in live_stream.py picks the same trade and vector for a number.
function request()
  local lap, place = math.floor((first + sent) / #trades), (first + sent) % #trades
  -- wrk asks for one request before it starts, only to inspect it.
  if start_ms then
    sent = sent + 1
  end
  local trade, vector = trades[place + 1], vectors[(place + lap) % #vectors + 1]
  -- One concatenation, because `wrk.format` would copy the vector several times.
  local length = #header + #trade + #vector + #"\n,\n"
  return head .. length .. "\r\n\r\n" .. header .. "\n" .. trade .. "," .. vector .. "\n"
end

function response(status, _, body)
  answered = answered + 1
  if status ~= 200 or not (body or ""):find('"changed":%s*1%D') then
    errors = errors + 1
    if errors == 1 then
      io.stderr:write(status, " ", body or "")
    end
  end
  if answered == 1 then
    print("flowing")
    io.stdout:flush()
  elseif not window_ms and ffi.C.access(stop_file, F_OK) == 0 then
    window_ms, window_corrections = now_ms() - start_ms, answered - errors
  end
  if window_ms and answered >= scheduled and answered == sent then
    local totals = '{"sent":%d,"errors":%d,"window_corrections":%d,"window_ms":%f}'
    print(totals:format(sent, errors, window_corrections, window_ms))
    os.exit(0)
  end
end
