-- Ends a run of wrk with a line of JSON. An answer of 400 or more is an error.
--
-- With arguments it sends a mix at a steady rate: four requests in five from one file of routes, and
-- the fifth from another. The arguments are the requests a second, those two files, and a file with
-- the rows of each right answer to the first kind. An answer to the second is one book and a number.

local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long secs, nanos; } instant;
  int clock_gettime(int clock, instant *now);
]])

local CLOCK_MONOTONIC = 1
local instant = ffi.new("instant")
local threads = {}
wrong = 0

local function now_ms()
  ffi.C.clock_gettime(CLOCK_MONOTONIC, instant)
  return tonumber(instant.secs) * 1000 + tonumber(instant.nanos) / 1e6
end

local function requests_of(path)
  local requests = {}
  for route in io.lines(path) do
    table.insert(requests, wrk.format("GET", route))
  end
  return requests
end

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  if #arguments == 0 then
    return
  end
  local period_ms, cached, fresh = 1000 / tonumber(arguments[1]), requests_of(arguments[2]), requests_of(arguments[3])
  local is_right, scheduled, sent, start_ms = {}, 0, 0, nil
  for rows in io.lines(arguments[4]) do
    is_right[rows] = true
  end

  -- Gives a free connection the next slot on the clock, so slow answers do not lower the rate offered.
  function delay()
    start_ms = start_ms or now_ms()
    scheduled = scheduled + 1
    return math.max(0, math.floor(start_ms + scheduled * period_ms - now_ms()))
  end

  function request()
    sent = sent + 1
    local fifths = math.floor(sent / 5)
    return sent % 5 == 0 and fresh[fifths % #fresh + 1] or cached[(sent - fifths) % #cached + 1]
  end

  function response(status, _, body)
    local rows = (body or ""):match('"rows":(.*),"version":') or ""
    if status < 400 and not (is_right[rows] or rows:match('^%[%["book%-%d+",[-+.e%d]+%]%]$')) then
      wrong = wrong + 1
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(('{"answered":%d,"errors":%d,"secs":%f,"mean_ms":%f,"p99_ms":%f}'):format(
    summary.requests,
    threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout + errors.status,
    summary.duration / 1e6,
    latency.mean / 1000,
    latency:percentile(99) / 1000
  ))
end
