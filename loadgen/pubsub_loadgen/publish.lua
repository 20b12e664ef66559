-- Publishes a file of events to PubSub-SGX, over and over, from wrk2 or wrk.
--
--   export PUBSUB_SGX_TOKEN=$(pubsub-sgx issue loadgen --org acme --token)
--   wrk -t2 -c64 -d30s -R5000 -s publish.lua https://127.0.0.1:8443 -- events.ndjson [BATCH]
--
-- The file has one JSON object a line, and BATCH of them (1 unless given) go in each request.
-- -R, the requests a second, is wrk2's alone. The exit status is 1 unless every request got a 200.
-- Neither tool checks the server's certificate, so use a token made for the test.

local FILE_BYTES_MAX = 256 * 1024 * 1024

local function fail(message)
  io.stderr:write("publish.lua: ", message, "\n")
  os.exit(1)
end

local function read_events(path)
  local file, problem = io.open(path, "rb")
  if not file then fail(problem) end
  local events, size = {}, 0
  for line in file:lines() do
    size = size + #line
    if size > FILE_BYTES_MAX then fail(path .. " is over 256 MiB; use a part of it") end
    if line:find("%S") then events[#events + 1] = line end
  end
  file:close()
  if #events == 0 then fail(path .. " holds no events") end
  return events
end

-- wrk runs each thread's init, request and response in a separate Lua state. setup and done run in
-- another, which can read only the threads' globals. Each count is a global of its own, because
-- wrk2 swaps the keys and values of a table that it copies across.

local threads = {}

function setup(thread)
  thread:set("thread_number", #threads)
  threads[#threads + 1] = thread
end

local requests, position = {}, 0

function init(args)
  local token, batch = os.getenv("PUBSUB_SGX_TOKEN") or "", tonumber(args[2] or 1)
  if token == "" then fail("set PUBSUB_SGX_TOKEN to what `pubsub-sgx issue --token` prints") end
  if not args[1] then fail("name a file of events after the URL: -- events.ndjson [BATCH]") end
  if not batch or batch < 1 or batch % 1 ~= 0 then fail("BATCH is a whole number from 1") end

  local events = read_events(args[1])
  wrk.headers["Authorization"] = "Bearer " .. token
  wrk.headers["Content-Type"] = "application/x-ndjson"
  for first = 1, #events, batch do
    local body = table.concat(events, "\n", first, math.min(first + batch - 1, #events))
    requests[#requests + 1] = wrk.format("POST", "/v1/events", nil, body)
  end
  -- Steps of the golden ratio spread the threads over the file, however many there are.
  position = math.floor(thread_number * 0.618 % 1 * #requests)
end

function request()
  position = position % #requests + 1
  return requests[position]
end

function response(status)
  if status ~= 200 then
    local name = "refused_" .. status
    _G[name] = (_G[name] or 0) + 1
  end
end

function done(summary)
  local lines, refused = {}, 0
  for status = 100, 999 do
    local count = 0
    for _, thread in ipairs(threads) do
      count = count + (thread:get("refused_" .. status) or 0)
    end
    if count > 0 then lines[#lines + 1] = string.format("Answered %d: %d", status, count) end
    refused = refused + count
  end
  table.insert(lines, 1, string.format("Answered 200: %d", summary.requests - refused))
  print(table.concat(lines, "\n"))
  local broken = summary.errors.connect + summary.errors.read + summary.errors.write
  if refused > 0 or broken > 0 or summary.requests == 0 then
    fail("some requests were refused or went unanswered")
  end
end
