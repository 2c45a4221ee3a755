-- Last night's cost, by bot
-- The last 24 hours. A call with no usage or no known price is counted, and adds no cost.
SELECT bot,
       sum(cost_usd) AS cost_usd,
       sum(input_tokens) AS input_tokens,
       sum(output_tokens) AS output_tokens,
       sum(llm_calls) AS llm_calls,
       sum(calls_without_cost) AS calls_without_cost
FROM turns
WHERE start_time >= now() - INTERVAL '24 hours'
GROUP BY bot
ORDER BY cost_usd DESC NULLS LAST, input_tokens DESC NULLS LAST, bot
