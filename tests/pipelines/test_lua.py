"""What a Lua function can reach, spend and return."""

import pytest

from pubsub_pipelines import Pipeline
from support.pipelines import run

OUTSIDE = """io os package require load loadfile dofile debug python coroutine pcall xpcall print _G
    getmetatable setmetatable rawset collectgarbage next math.random string.dump ("").dump"""


def mapped(lua, *events):
    return run(Pipeline("p").map(lua=lua), list(events))


def test_values_pass_through_unchanged():
    event = {
        "a": [1, None, [], {}],
        "b": {"c": None},
        "d": 2**63 - 1,
        "e": 1.0,
        "f": "é\0",
        "g": False,
    }
    assert repr(mapped("return event", event).results) == repr([event])


def test_the_libraries_work():
    lua = """
        local names = {}
        for name in pairs(event) do names[#names + 1] = name:upper() end
        return {
            names = table.concat(names, ","), is_null = event.b == null, floor = math.floor(2.5),
            digits = event.c:match("^IMO(%d+)$"), text = ("%5.1f|%s"):format(2, tostring({})),
            blanks = (event.c:gsub("%d", "_")), at = event.c:find("O7", 1, true),
        }"""
    assert mapped(lua, {"c": "IMO77", "b": None, "a": 1}).results == [
        {"names": "A,B,C", "is_null": True, "floor": 2, "digits": "77", "text": "  2.0|table"}
        | {"blanks": "IMO__", "at": 3}
    ]


def test_nothing_outside_is_in_reach():
    names = OUTSIDE.split()
    lua = "return {" + ", ".join(f"[ [[{name}]] ] = type({name})" for name in names) + "}"
    assert mapped(lua, {}).results == [dict.fromkeys(names, "nil")]


@pytest.mark.parametrize(
    ("lua", "reason"),
    [
        ("return event.a.b.c", "lua:1: attempt to index"),
        ("error('no good')", "no good"),
        ("error({})", "not a string"),
        ("while true do end", "limit of instructions"),
        ("local function f() return 1 + f() end f()", "stack overflow|limit of"),
        ("return { ('a'):rep(3000):find('.-.-.-.-b') }", "limit of instructions"),
        ("return { string.rep('', 1 << 50) }", "limit of instructions"),
        ("local s = 'x' while true do s = s .. s end", "limit of memory"),
        ("local t = {} while true do t[#t + 1] = ('x'):rep(999) .. #t end", "limit of memory"),
        ("local t = {} for n = 50, 0, -1 do t[1 << n] = 1 end table.insert(t, 1, 1)", "limit of i"),
        ("seen = 1", "a global cannot be changed"),
        ("string.seen = 1", "string cannot be changed"),
        ("return { a = ('%p'):format('x') }", "no %p"),
        ("return 5", "must return a table"),
        ("return { 1, 2 }", "must return a table"),
        ("return { a = 0 / 0 }", "NaN"),
        ("return { a = type }", "has a function"),
        ("return { a = '\\xff' }", "not UTF-8"),
        ("error('\\xff')", "not UTF-8"),
        ("return { a = { 1, b = 2 } }", "neither a list nor"),
        ("event.me = event return event", "contains itself"),
        ("local t = {} for _ = 1, 50 do t = { t, t } end return { t = t }", "too large"),
    ],
)
def test_a_failure_sets_only_its_own_event_aside(lua, reason):
    found = mapped(f"if event.a ~= 2 then return event end {lua}", {"a": 1}, {"a": 2}, {"a": 3})
    assert found.results == [{"a": 1}, {"a": 3}]
    [notice] = found.failed
    assert (notice["step"], notice["event"]) == ("step 1 (map)", {"a": 2})
    assert any(each in notice["reason"] for each in reason.split("|")), notice["reason"]


def test_an_integer_that_lua_cannot_hold_is_not_rounded():
    found = mapped("return event", {"a": 2**63}, {"a": 1})
    assert found.results == [{"a": 1}]
    assert "64 bits" in found.failed[0]["reason"]


def test_garbage_of_earlier_calls_does_not_count():
    found = mapped("return { n = #('x'):rep(7 << 20) }", *[{}] * 10)
    assert found.results == [{"n": 7 << 20}] * 10


def test_a_filter_keeps_what_lua_calls_true():
    events = [{"a": 0}, {"a": False}, {}, {"a": ""}]
    assert run(Pipeline("p").filter(lua="return event.a"), events).results == events[::3]


def test_a_reduce_that_fails_halfway_leaves_its_state_alone():
    lua = "state.n = state.n + 1 state.sum = state.sum + event.v return state"
    pipeline = Pipeline("p").reduce(lua=lua, initial={"n": 0, "sum": 0}, by="k")
    found = run(pipeline, [{"k": 1, "v": 1}, {"k": 1}, {"k": 2}, {"k": 1, "v": 2}])
    assert (found.results, len(found.failed)) == ([{"k": 1, "n": 2, "sum": 3}], 2)
