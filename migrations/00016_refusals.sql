-- +goose Up

-- What the sandbox's own policy would have to allow for a refused request to pass.
ALTER TABLE decisions ADD COLUMN allow text NOT NULL DEFAULT '';

-- Earlier refusals have that only in their text. It is of use only while their sandbox lasts.
UPDATE decisions d SET allow = coalesce(
    substring(target FROM '^(?:[A-Z]+ )?([a-z0-9._-]*[a-z][a-z0-9._-]*)(?::80|:443)?(?:/|$)'),
    substring(target FROM '^(?:[A-Z]+ )?((?:[a-z0-9._-]+|\[[0-9a-f:]+\]):[0-9]+)(?:/|$)'),
    '')
FROM sandboxes s
WHERE s.id = d.sandbox AND s.state NOT IN ('lost', 'deleted')
    AND NOT d.allowed AND strpos(d.rule, 'the sandbox''s policy') > 0;
