-- JSON as the library writes it for a key: without spaces, and with the members of each object in order.
CREATE FUNCTION routine.canonical(p_value jsonb) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN CASE jsonb_typeof(p_value)
        WHEN 'object' THEN (
            SELECT concat('{', string_agg(to_json(key) || ':' || routine.canonical(value), ',' ORDER BY key COLLATE "C"), '}')
            FROM jsonb_each(p_value)
        )
        WHEN 'array' THEN (
            SELECT concat('[', string_agg(routine.canonical(value), ',' ORDER BY n), ']')
            FROM jsonb_array_elements(p_value) WITH ORDINALITY AS items (value, n)
        )
        ELSE p_value::text
    END;
END $$;

-- The key that the library gives these arguments, so that calls from SQL and from Python are debounced together.
CREATE FUNCTION routine.key_of_arguments(p_args jsonb, p_defaults jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT encode(sha256(convert_to(
        routine.canonical(p_args - ARRAY(SELECT key FROM jsonb_each(p_defaults) WHERE p_args -> key = value)), 'UTF8'
    )), 'hex')
$$;
