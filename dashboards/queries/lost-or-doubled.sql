-- Handoffs that were lost or doubled
-- Those that failed, that nobody took up, whose reply came too late, or whose work was done twice.
SELECT time, tree_id, rule, bot, detail, wasted_usd
FROM findings
WHERE time >= now() - INTERVAL '7 days'
  AND rule IN ('handoff_failed', 'handoff_unanswered', 'lost_reply', 'repeated_work')
ORDER BY time DESC
