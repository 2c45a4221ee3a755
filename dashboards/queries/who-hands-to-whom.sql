-- Who hands work to whom
-- How often, how long the sender waited, and how often it failed, as on the team page.
SELECT from_bot, to_bot,
       count(*) AS handoffs,
       count(*) FILTER (WHERE outcome IN ('failed', 'timed_out')) AS failed,
       median(duration_ms) AS median_ms,
       percentile_cont(0.95) WITHIN GROUP (ORDER BY duration_ms) AS p95_ms
FROM handoffs
WHERE start_time >= now() - INTERVAL '24 hours'
GROUP BY from_bot, to_bot
ORDER BY failed DESC, handoffs DESC, from_bot, to_bot
