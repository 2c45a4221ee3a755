-- Last night's cost, by routine
-- The last 24 hours, with the work of every bot that a run reached. NULL is what no schedule started.
SELECT routine, root_bot,
       sum(cost_usd) AS cost_usd,
       count(*) AS runs,
       count(*) FILTER (WHERE status IN ('error', 'interrupted')) AS failed,
       max(start_time) AS last_time,
       sum(calls_without_cost) AS calls_without_cost
FROM trees
WHERE start_time >= now() - INTERVAL '24 hours'
GROUP BY routine, root_bot
ORDER BY routine IS NULL, cost_usd DESC NULLS LAST, routine, root_bot
