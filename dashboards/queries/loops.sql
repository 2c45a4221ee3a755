-- Loops
-- Work that went round between bots, was done twice, or was retried over and over.
SELECT time, tree_id, rule, bot, detail, wasted_tokens, wasted_usd
FROM findings
WHERE time >= now() - INTERVAL '7 days'
  AND rule IN ('loop', 'repeated_work', 'repeated_tool_call', 'retry_storm')
ORDER BY time DESC
