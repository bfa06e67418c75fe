from textual import events

from tests.browser.site import says
from tests.tui.seat import sit


def refund(order):
    return "refund", {"order": order, "amount": 5}


def answers(seat):
    return [wait["answer"] for wait in seat.tui.desk.view.state["waits"].values()]


def test_no_key_meant_for_the_composer_answers_an_approval(site):
    run = site.run(site.script("Refund one.", says("", refund("A-1"))))

    async def act(seat):
        await seat.sees("Allow `refund`?", 'order: "A-1"')
        seat.enter("y")
        await seat.sees("Text typed here answers nothing")
        seat.press("enter", "tab", "y", "tab", "tab", "s", "shift+tab", "w")
        seat.tui.post_message(events.Paste("y\n"))
        # Even on the card, Enter has no default, and a sentence goes back to the composer.
        seat.press("ctrl+r", "enter", *"okay")
        await seat.until(lambda: seat.tui.composer.text.endswith("okay"))
        assert (await seat.call("GET", f"/waits/{run['waits'][0]['id']}"))["status"] == "open"
        seat.press("ctrl+r", "y")
        await seat.sees("Heard: Refunded 5 for A-1.", without="Approval")
        assert seat.tui.composer.text.endswith("okay")

    sit(site, act, run["session_id"])


def test_a_wait_answered_elsewhere_gives_the_keyboard_back_before_the_next_one_shows(site):
    run = site.run(site.script("Refund two.", says("", refund("B-1"), refund("B-2"))))

    async def act(seat):
        await seat.sees("1 of 2", 'order: "B-1"')
        seat.press("ctrl+r")
        await seat.sees("esc leaves it")
        await seat.call("POST", f"/waits/{seat.tui.card.wait.id}", decision="deny")
        await seat.sees('order: "B-2"', without="1 of 2")
        seat.press("y")
        await seat.until(lambda: seat.tui.composer.text == "y")
        assert (await seat.call("GET", f"/waits/{seat.tui.card.wait.id}"))["status"] == "open"

    sit(site, act, run["session_id"])


def test_a_command_or_a_paste_on_the_card_goes_to_the_composer(site):
    run = site.run(site.script("Refund one.", says("", refund("A-1"))))

    async def act(seat):
        await seat.sees("Allow `refund`?")
        seat.press("ctrl+r")
        seat.tui.post_message(events.Key("slash", "/"))
        seat.press(*"stop")
        await seat.until(lambda: seat.tui.composer.text == "/stop")
        seat.press("ctrl+r")
        seat.tui.post_message(events.Paste(" it"))
        await seat.until(lambda: seat.tui.composer.text == "/stop it")
        assert (await seat.call("GET", f"/waits/{run['waits'][0]['id']}"))["status"] == "open"

    sit(site, act, run["session_id"])


def test_only_a_separate_left_click_on_the_option_pointed_at_answers(site):
    run = site.run(site.script("Refund one.", says("", refund("A-1"))))

    async def act(seat):
        await seat.sees("amount: 5", "Allow once", "Deny")
        await seat.pilot.pause()
        for stray in ({"times": 2}, {"button": 2}, {"button": 3}):
            await seat.pilot.click("#options", (5, 0), **stray)
        await seat.sees("▌y  Allow once")
        assert (await seat.call("GET", f"/waits/{run['waits'][0]['id']}"))["status"] == "open"
        await seat.pilot.click("#options", (5, 0))
        await seat.sees("Heard: Refunded 5 for A-1.")

    sit(site, act, run["session_id"])


def test_each_kind_of_wait_rings_and_is_answered(site):
    request = site.script(
        "Close the month.",
        says("", refund("C-1")),
        says("", ("ask", {"question": "Which plan?", "choices": ["free", "team"]})),
        says("", ("ask", {"question": "Which month?"})),
        says("", ("send_invoice", {"customer": "Acme"})),
    )
    run = site.run(request, budget={"calls": 4})

    async def act(seat):
        await seat.sees("Approval", "Always in this session")
        seat.press("ctrl+r", "n", *"too much", "enter")
        await seat.sees("Which plan?", "2  team")
        bells = seat.bells
        seat.press("ctrl+r", "down", "down", "enter")
        await seat.sees("Which month?", "enter answers")
        seat.enter("May")
        await seat.sees("Unknown outcome", 'customer: "Acme"')
        seat.press("ctrl+r", "y")
        await seat.sees("Budget", "Raise calls to 8")
        assert seat.bells >= bells + 3
        seat.press("ctrl+r", "t", "1", "enter")
        await seat.sees("must be at least 5")
        seat.press("ctrl+r", "y")
        await seat.sees("Heard: The user confirmed", without="Budget")
        denial, plan, month, invoice, budget = answers(seat)
        assert (denial["decision"], denial["reason"]) == ("deny", "too much")
        assert (plan["answer"], month["answer"], invoice["happened"]) == ("team", "May", True)
        assert budget["budget"]["calls"] == 8

    sit(site, act, run["session_id"])
