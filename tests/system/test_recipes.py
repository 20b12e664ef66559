"""The examples of docs/how-to/policies.md, run as they are written."""

import json
import re
from contextlib import ExitStack, closing

from support.broker import Broker, wait_until
from support.cases import rule
from support.manual import Shell, manual, script_of

PAGE = manual("policies")
RECIPES = re.search(r"^## Recipes\n(.*?)^## ", PAGE, re.DOTALL | re.MULTILINE)[1]

ORGS = ("shopco", "bakery", "port", "lab", "haulco", "insurer", "rival")
END = {"end": True}
POSITION = {"lat": 51.9537, "lon": 4.0518}
SHOPCOS = {**POSITION, "consignments": [{"id": "P7", "kg": 120}]}
BAKERYS = {**POSITION, "consignments": [{"id": "P9", "kg": 75}]}


def history(caller):
    """All that it can replay. A stream keeps log order, so an event of its own marks the end."""
    with closing(caller.stream()) as stream:
        events = stream.until(caller.publish(END)["cursor"])
    return [each["data"] for each in events if each["data"] != END]


def test_each_recipe_gives_each_partner_what_it_says(tmp_path):
    untested = re.split(r"^(?=### )", RECIPES, flags=re.MULTILINE)

    def recipe(words):
        """The script of the next one, which must have these words in its heading."""
        assert words in untested[0].splitlines()[0]
        return script_of(untested.pop(0))

    broker = Broker(tmp_path)  # The first script starts it.
    with ExitStack() as stack:
        shell = stack.enter_context(Shell(tmp_path, broker.port, PUBSUB_SGX_DIR=str(broker.dir)))
        shell.run(recipe("") + "report")  # No policy but the insurer's covers this report.
        partners = {org: stack.enter_context(closing(broker.caller("check", org))) for org in ORGS}
        for partner in partners.values():
            partner.subscribe(start="earliest")

        def histories():
            return {org: got for org, partner in partners.items() if (got := history(partner))}

        shell.run(recipe("its own consignments"))
        assert histories() == {"shopco": [SHOPCOS], "bakery": [BAKERYS]}

        shell.run(recipe("A port"))
        [ports] = history(partners["port"])

        def due(reports):
            """After that many reports since the first recipe."""
            shopcos, bakerys = [SHOPCOS] * reports, [BAKERYS] * reports
            return {"shopco": shopcos, "bakery": bakerys, "port": [ports] * (reports - 1)}

        assert histories() == due(2)

        # A day cannot be waited for, so the recipe is run again with a second in its place.
        shell.run(analyst := recipe("An analyst"))
        wait_until(lambda: has_subscription(broker, "lab"))
        assert histories() == due(3)
        assert (tmp_path / "yesterday.ndjson").read_text() == ""
        shell.run(analyst.replace("86400", "1").replace("1d", "1s").replace("yesterday", "late"))
        late = tmp_path / "late.ndjson"
        line = wait_until(lambda: late.exists() and late.read_text())
        assert json.loads(line) == {**POSITION, "consignments": [{"kg": 120}, {"kg": 75}]}
        assert histories() == due(4)

        carrier, removal = recipe("A carrier").rstrip().rsplit("\n", 1)
        shell.run(carrier)
        assigned = {"consignments": [{"id": "P9", "customer": "bakery", "kg": 75}]}
        assert histories() == {**due(5), "haulco": [assigned]}
        shell.run(f"{removal}\nreport")
        assert histories() == due(6)

        shell.run(insurer := recipe("A contract ends"))
        assert histories() == {**due(6), "insurer": [{"truck": "truck-7", "driver": "Kim"}] * 7}
        shell.run(insurer.partition("gets")[0].replace("2040", "2020"))
        assert histories() == due(6)

        shell.run(recipe("Cut one partner off"))
        assert histories() == {org: got for org, got in due(6).items() if org != "shopco"}

        [grant] = map(json.loads, shell.run(recipe("what it is granted")))
        assert (grant["publisher"], grant["description"]) == ("acme", "Our trucks, to a kilometre")
        assert [each["kind"] for each in grant["fields"]] == ["pseudonym", "round", "round"]

        [answer] = map(json.loads, shell.run(recipe("an auditor")))
        named = {org for policy in answer["policies"] for org in policy["partners"]}
        assert (named, answer["complete"]) == (set(ORGS) - {"rival"}, True)

        lees = {"truck": "truck-9", "driver": "Lee", "lat": 50.001}
        shell.run(f"echo '{json.dumps(lees)}' | pubsub-sgx publish")
        shell.run(recipe("Erase a driver"))
        [(org, [left])] = histories().items()
        assert (org, left["lat"]) == ("port", 50.0)
    assert untested == []


def has_subscription(broker, org):
    with closing(broker.caller("app", org)) as caller:
        return caller.ok("GET", "/v1/subscriptions")["items"]


def test_the_table_of_lists_shows_what_it_says(orgs):
    event = json.loads(re.search(r"\| Of `(.*)`, shows", PAGE)[1])
    rows = re.findall(r"^\| `(\[.*\])` \| `(\{.*\})` \|$", PAGE, re.MULTILINE)
    assert len(rows) == 3
    acme, shop = orgs("truck", "acme"), orgs("app", "shop")
    shop.subscribe([rule("$publisher", "eq", orgs.name("acme"))])
    stream = shop.stream()
    for fields, shown in rows:
        acme.grant("p", group=f"org:{orgs.name('shop')}", fields=json.loads(fields))
        acme.publish(event)
        assert stream.data(1) == [json.loads(shown)]
