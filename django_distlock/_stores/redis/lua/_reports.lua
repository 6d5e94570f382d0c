-- Included by the scripts: a holder's report, which is the last key of its details.

local REPORT_KEY = ',"report":'

local function unreported(record)
  local start = string.find(record, REPORT_KEY, 1, true)
  return start and string.sub(record, 1, start - 1) .. '}' or record
end
