-- Which secrets were seen
-- One secret always has the same mask, so each row follows one secret across the team.
WITH marked AS (
    SELECT bot, tree_id, span_id, start_time,
           replace(concat(attributes, events, resource, error), '[masked:', chr(1)) AS text
    FROM tree_spans
    WHERE start_time >= now() - INTERVAL '24 hours'
), pieces AS (
    -- The text between masks is dropped first, so a long prompt gives one short row for each secret.
    SELECT bot, tree_id, span_id, start_time,
           unnest(array_distinct(string_to_array(regexp_replace(text, '^[^\x01]+|\][^\x01]*', ']', 'g'), chr(1)))) AS piece
    FROM marked
)
SELECT '[masked:' || left(piece, 13) AS secret,
       array_to_string(array_sort(array_agg(DISTINCT bot)), ', ') AS bots,
       count(DISTINCT span_id) AS spans,
       min(start_time) AS first_seen,
       max(start_time) AS last_seen,
       first_value(tree_id ORDER BY start_time) AS tree_id
FROM pieces
WHERE piece ~ '^[0-9a-f]{12}\]'
GROUP BY 1
ORDER BY last_seen DESC
