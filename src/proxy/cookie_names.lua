local function expired(attributes)
  local max_age = attributes:match(";%s*max%-age%s*=%s*(%-?%d+)")
  if max_age and tonumber(max_age) <= 0 then return true end
  local date = attributes:match(";%s*expires%s*=([^;]*)") or ""
  local year = tonumber(date:match("%d%d%d%d") or date:match("%d[ -]%a+[ -](%d%d)"))
  if not year then return false end
  if year < 100 then year = year + (year < 70 and 2000 or 1900) end -- RFC 6265, 5.1.1
  return year < os.date("!*t").year
end

-- A cookie that is being deleted must not pass for a new session.
function envoy_on_response(handle)
  local headers, live, names = handle:headers(), {}, {}
  for i = 0, headers:getNumValues("set-cookie") - 1 do
    local name, value, attributes =
      headers:getAtIndex("set-cookie", i):match("^([^%s=;,]+)%s*=([^;]*)(.*)")
    if name then -- the last header for a name wins, as in a browser
      live[name] = value:find('[^%s"]') and not expired(attributes:lower()) or nil
    end
  end
  for name in pairs(live) do names[#names + 1] = name end
  if #names == 0 then return end
  table.sort(names)
  handle:streamInfo():dynamicMetadata():set("edgeward", "cookies", table.concat(names, ","))
end
