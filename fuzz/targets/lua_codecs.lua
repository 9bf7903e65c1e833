-- Gives the input to one library. Returns nothing, unless a check fails.
local library, head, tail = ARGV[1], ARGV[2], ARGV[3]
local input = ARGV[4]

-- Whether two values are equal, but for their tables deeper than `depth`. NaN equals itself.
local function same(a, b, depth)
  if type(a) ~= 'table' then return a == b or a ~= a and b ~= b end
  if depth == 0 then return true end
  if type(b) ~= 'table' then return false end
  for key, value in pairs(a) do
    if type(key) ~= 'table' and not same(value, b[key], depth - 1) then return false end
  end
  for key in pairs(b) do
    if type(key) ~= 'table' and a[key] == nil then return false end
  end
  return true
end

local function numbers(text)
  local all = {}
  for word in string.gmatch(text, '[^ ]+') do all[#all + 1] = tonumber(word) or word end
  return unpack(all)
end

local function depth_of(value)
  if type(value) ~= 'table' then return 0 end
  local deepest = 0
  for key, item in pairs(value) do deepest = math.max(deepest, depth_of(key), depth_of(item)) end
  return deepest + 1
end

local checks = {}

function checks.cjson()
  local is_read, value = pcall(cjson.decode, input)
  if not is_read then return end
  cmsgpack.pack(value)
  local is_written, text = pcall(cjson.encode, value)
  if not is_written then return end
  -- Fourteen digits lose some of a number once, and never again.
  local rounded = cjson.decode(text)
  local is_finite, again = pcall(cjson.encode, rounded)
  assert(not is_finite or same(rounded, cjson.decode(again), 100), 'JSON changed a value')
  assert(type(value) == 'number' or same(value, rounded, 0), 'JSON changed a scalar')
end

function checks.settings()
  local json = cjson.new()
  for name, words in string.gmatch(head, '([%w_]+)([^;]*)') do pcall(json[name], numbers(words)) end
  local is_read, value = pcall(json.decode, tail)
  if not is_read then is_read, value = pcall(cmsgpack.unpack, tail) end
  -- A sparse array that the settings allow is as long as its last index.
  if is_read and not string.find(head, 'sparse') then pcall(json.encode, value) end
end

function checks.cmsgpack()
  pcall(cmsgpack.unpack_limit, tail, numbers(head))
  pcall(cmsgpack.unpack_one, tail, numbers(head))
  local is_read, value = pcall(cmsgpack.unpack, input)
  if not is_read then return end
  -- Deeper tables are packed as nil.
  if depth_of(value) <= 16 then
    assert(same(value, cmsgpack.unpack(cmsgpack.pack(value)), 16), 'MessagePack changed a value')
  end
  local is_written, text = pcall(cjson.encode, value)
  if is_written then cjson.decode(text) end
end

function checks.struct()
  local has_size, size = pcall(struct.size, head)
  pcall(struct.unpack, head, tail, (numbers(tail)))
  local is_packed, packed = pcall(struct.pack, head, numbers(tail))
  if is_packed and has_size then
    assert(#packed == size, 'struct.size differs from struct.pack')
    local fields = {struct.unpack(head, packed)}
    assert(fields[#fields] == size + 1, 'struct.unpack ends elsewhere')
  end
  pcall(struct.unpack, head, tail)
end

function checks.bit()
  for _, operation in pairs(bit) do
    local is_done, result = pcall(operation, numbers(input))
    if is_done and type(result) == 'number' then
      assert(bit.tobit(result) == result and bit.bnot(result) == -1 - result, 'not 32 bits')
      assert(tonumber(bit.tohex(result), 16) == result % 2 ^ 32, 'tohex is wrong')
    end
  end
end

checks[library]()
