-- Has wrk put bodies under random row keys, and ends its output with a line of JSON.
--
-- The arguments are a file with a body on each line, a seed, and what follows the row key in the
-- route. `sample` has the number, the row key and the body's line (from 0) of some of the puts.

local SAMPLE_EVERY = 37
local UUID = "%04x%04x-%04x-%04x-%04x-%04x%04x%04x"

local threads, endings, sent = {}, {}, 0

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  -- Global, so that `done` can fetch them from this thread.
  created, refusal, sample = 0, "", {}
  math.randomseed(tonumber(arguments[2]))
  local headers = { ["Content-Type"] = "application/json" }
  for body in io.lines(arguments[1]) do
    local whole = wrk.format("PUT", "ROW" .. arguments[3], headers, body)
    table.insert(endings, whole:sub(#"PUT ROW" + 1))
  end
end

local function word()
  return math.random(0, 0xffff)
end

function request()
  sent = sent + 1
  local row_key = UUID:format(word(), word(), word(), word(), word(), word(), word(), word())
  local line = sent % #endings
  if sent % SAMPLE_EVERY == 0 then
    table.insert(sample, ('[%d,"%s",%d]'):format(sent, row_key, line))
  end
  return "PUT /v1/cells/" .. row_key .. endings[line + 1]
end

function response(status, _, body)
  if status == 201 then
    created = created + 1
  else
    refusal = status .. " " .. (body or "")
  end
end

function done(summary)
  assert(#threads == 1, "threads would share a seed, and so their row keys")
  local thread, errors = threads[1], summary.errors
  if thread:get("refusal") ~= "" then
    print("The last answer that was not a 201: " .. thread:get("refusal"))
  end
  print(('{"duration_us":%d,"answered":%d,"created":%d,"socket_errors":%d,"sample":[%s]}'):format(
    summary.duration,
    summary.requests,
    thread:get("created"),
    errors.connect + errors.read + errors.write + errors.timeout,
    table.concat(thread:get("sample"), ",")
  ))
end
