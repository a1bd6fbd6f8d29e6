"""The notebook page, as a user works it."""

from playwright.sync_api import expect

from support.web_server import TOKEN


class Tab:
    def __init__(self, page, port, session):
        self.page = page
        self.find = page.locator
        route = f"#/session/{session.rpartition('/')[2]}" if session else ""
        page.goto(f"http://127.0.0.1:{port}/?token={TOKEN}{route}")

    def button(self, name, within="body"):
        return self.find(within).get_by_role("button", name=name, exact=True)

    def sees(self, selector, text):
        expect(self.find(selector).last).to_contain_text(text)

    def drop(self, name, text):
        make = "([name, text]) => { const t = new DataTransfer(); t.items.add(new File([text], name)); return t; }"
        self.page.dispatch_event("body", "drop", {"dataTransfer": self.page.evaluate_handle(make, [name, text])})

    def ask(self, question):
        self.button("Ask", ".composer").click()
        self.page.get_by_label("Question", exact=True).fill(question)
        self.page.keyboard.press("Enter")

    def write(self, code):
        self.button("Python").click()
        self.page.get_by_label("Python cell").fill(code)

    def run(self, code):
        self.write(code)
        self.page.keyboard.press("Shift+Enter")

    def download(self, control):
        with self.page.expect_download() as started:
            control.click()
        return started.value.path().read_text("utf-8-sig")
