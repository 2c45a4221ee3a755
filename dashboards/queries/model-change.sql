-- What changed after a model change
-- For each bot that used several models, each beside the one that it began to use before.
WITH usage AS (
    SELECT bot, model, min(start_time) AS first_used, count(*) AS calls,
           median(duration_ms) AS median_ms,
           avg(output_tokens) AS output_tokens,
           avg(cost_usd) AS call_usd,
           avg(CASE WHEN status = 'error' THEN 100.0 ELSE 0.0 END) AS failed_percent
    FROM llm_calls
    WHERE start_time >= now() - INTERVAL '30 days' AND model IS NOT NULL
    GROUP BY bot, model
), paired AS (
    SELECT bot, lag(model) OVER by_age AS old_model, model AS new_model, first_used, calls,
           lag(median_ms) OVER by_age AS old_median_ms, median_ms,
           lag(output_tokens) OVER by_age AS old_output_tokens, output_tokens,
           lag(call_usd) OVER by_age AS old_call_usd, call_usd,
           lag(failed_percent) OVER by_age AS old_failed_percent, failed_percent
    FROM usage
    WINDOW by_age AS (PARTITION BY bot ORDER BY first_used)
)
SELECT * FROM paired WHERE old_model IS NOT NULL ORDER BY first_used DESC
