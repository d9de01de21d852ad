-- A pool's health for Argo CD, which by default leaves out Lua's string library. See docs/operations/gitops.md.
local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready, degraded = conditions.Ready, conditions.Degraded

if ready == nil or status.observedGeneration ~= obj.metadata.generation then
  return {status = "Progressing", message = "Waiting for the operator to see this spec"}
elseif degraded ~= nil and degraded.status == "True" then
  return {status = "Degraded", message = degraded.reason .. ": " .. (degraded.message or "")}
elseif ready.status ~= "True" then
  return {status = "Progressing", message = ready.message}
elseif ready.reason == "Paused" then
  return {status = "Suspended", message = ready.message}
end
return {status = "Healthy", message = ready.message}
