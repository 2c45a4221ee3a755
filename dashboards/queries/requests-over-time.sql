-- Requests over time
-- Requests, tokens, cost, errors and the 95th percentile of duration, as on the team page.
SELECT date_bin(INTERVAL '1 hour', start_time) AS time,
       count(*) AS requests,
       sum(coalesce(input_tokens + output_tokens, input_tokens, output_tokens)) AS tokens,
       sum(cost_usd) AS cost_usd,
       sum(errors) AS errors,
       percentile_cont(0.95) WITHIN GROUP (ORDER BY duration_ms) FILTER (WHERE status <> 'incomplete') AS p95_ms,
       sum(calls_without_usage) AS calls_without_usage,
       sum(calls_without_cost) AS calls_without_cost
FROM trees
WHERE start_time >= now() - INTERVAL '24 hours'
GROUP BY 1
ORDER BY 1
