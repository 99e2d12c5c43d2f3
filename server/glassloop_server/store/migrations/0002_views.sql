-- What the console, the command line and Grafana read.

-- A run that misses three heartbeats is abandoned. The two seconds allow for the export interval.
CREATE OR REPLACE VIEW runs AS
SELECT
    states.* EXCEPT (conversation_id, reported_status, last_active, heartbeat, sequence, continues, ends_with),
    if(joined_to = '', states.conversation_id, joined_to) AS conversation_id,
    if(
        reported_status = 'running' AND dateDiff('millisecond', reported_at, now64(3)) > heartbeat * 3000 + 2000,
        'abandoned',
        reported_status
    ) AS status,
    greatest(
        0,
        dateDiff('microsecond', start, multiIf(status = 'running', now64(9), status = 'abandoned', reported_at, last_active))
    ) / 1e6 AS duration
FROM run_states AS states FINAL
LEFT JOIN (SELECT conversation_id AS joined, joined_to FROM conversation_joins FINAL) AS joins ON states.conversation_id = joined;

-- A book's messages with their blobs put back. One that lacks a blob is left out, and so is missing.
CREATE OR REPLACE VIEW book_messages AS
SELECT
    number, dialect, kind, slot, role, summary, digest,
    arrayStringConcat(arrayMap(pair -> pair.2, arraySort(groupArray((place, if(place % 2 = 1, piece, blob)))))) AS body
FROM (
    SELECT
        number, dialect, kind, slot, role, summary, digest, piece, place,
        if(place % 2 = 0, toInt64OrZero(piece), -1) AS blob_number
    FROM messages FINAL
    ARRAY JOIN splitByChar('\x01', body) AS piece, arrayEnumerate(splitByChar('\x01', body)) AS place
    WHERE book_id = {book:String} AND kind != 'blob' AND gone = ''
) AS pieces
LEFT JOIN (
    SELECT toInt64(number) AS blob_number, body AS blob FROM messages FINAL WHERE book_id = {book:String} AND kind = 'blob'
) AS blobs USING blob_number
GROUP BY number, dialect, kind, slot, role, summary, digest
HAVING countIf(place % 2 = 0 AND blob = '') = 0;

-- What one call sent, in order.
CREATE OR REPLACE VIEW call_context AS
SELECT position, number, kind = '' AS missing, kind, slot, role, summary, digest, body
FROM (
    WITH arraySlice(
        arrayFlatten(arrayMap(
            ends -> range(toUInt32(toUInt32OrZero(ends[1])), toUInt32(least(toUInt32OrZero(ends[-1]), toUInt32OrZero(ends[1]) + 99999) + 1)),
            arrayMap(part -> splitByChar('-', part), splitByChar(',', context))
        )),
        1,
        100000
    ) AS numbers
    SELECT position, number
    FROM spans FINAL
    ARRAY JOIN numbers AS number, arrayEnumerate(numbers) AS position
    WHERE run_id = {run:String} AND type = 'model' AND call_number = {call:UInt32} AND context != ''
) AS wanted
LEFT JOIN glassloop.book_messages(book = (
    SELECT any(book_id) FROM spans WHERE run_id = {run:String} AND type = 'model' AND call_number = {call:UInt32}
)) AS stored USING number
ORDER BY position;

-- The same as the JSON of the request. Pieces that are missing are listed under "glassloop.missing".
CREATE OR REPLACE VIEW call_request AS
WITH
    arraySort(groupArray((position, kind, slot, body))) AS entries,
    arrayFilter(entry -> entry.2 = 'message', entries) AS listed,
    arraySort(groupArrayIf(number, missing)) AS missing_numbers
SELECT
    concat('{', arrayStringConcat(arrayFilter(member -> member != '', arrayConcat(
        arrayMap(entry -> substring(entry.4, 2, length(entry.4) - 2), arrayFilter(entry -> entry.2 = 'parameters', entries)),
        arrayMap(entry -> concat(toJSONString(entry.3), ':', entry.4), arrayFilter(entry -> entry.2 = 'field', entries)),
        [if(empty(listed), '', concat(toJSONString(listed[1].3), ':[', arrayStringConcat(arrayMap(entry -> entry.4, listed), ','), ']'))],
        [if(empty(missing_numbers), '', concat('"glassloop.missing":', toString(missing_numbers)))]
    )), ','), '}') AS request
FROM glassloop.call_context(run = {run:String}, call = {call:UInt32});

-- What a call's context gained and lost since the call whose reply it follows.
CREATE OR REPLACE VIEW call_diff AS
SELECT if(is_new, 'added', 'removed') AS change, position, role, summary, body
FROM (
    SELECT *, min(is_new) OVER (PARTITION BY digest) = max(is_new) OVER (PARTITION BY digest) AS is_on_one_side
    FROM (
        SELECT true AS is_new, position, role, summary, digest, body
        FROM glassloop.call_context(run = {run:String}, call = {call:UInt32})
        UNION ALL
        SELECT false, position, role, summary, digest, body
        FROM glassloop.call_context(
            run = (
                SELECT any(attributes['glassloop.call.follows.run_id']) FROM spans
                WHERE run_id = {run:String} AND type = 'model' AND call_number = {call:UInt32}
            ),
            call = (
                SELECT toUInt32OrZero(any(attributes['glassloop.call.follows.number'])) FROM spans
                WHERE run_id = {run:String} AND type = 'model' AND call_number = {call:UInt32}
            )
        )
    )
)
WHERE is_on_one_side
ORDER BY is_new, position;
