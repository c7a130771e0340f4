"""Using the dashboard as a browser without scripts would."""

import html
import re
from dataclasses import dataclass
from html.parser import HTMLParser

import httpx

from tests.waiting import PATIENCE, until

REFRESH = {"Tenure-Script": "refresh"}


class Page(HTMLParser):
    """A page's text, and each of its elements as a tag with its attributes."""

    def __init__(self, response):
        super().__init__()
        self.status, self.source, self.url = response.status_code, response.text, response.url
        self.elements, self._texts = [], []
        self.feed(response.text)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    @property
    def is_live(self):
        """Its text cannot tell: every page has a hidden banner for when its gateway is gone."""
        return self.status == 200 and "stale" not in self.values("div", "id")

    def values(self, tag, attribute):
        return [
            each[attribute] for name, each in self.elements if name == tag and attribute in each
        ]

    def rows(self, kind):
        """What follows the dash in the id of each table row of this kind."""
        prefix = f"{kind}-"
        return [
            each.removeprefix(prefix) for each in self.values("tr", "id") if each.startswith(prefix)
        ]

    def link(self, text):
        found = re.search(rf'<a [^>]*href="([^"]*)"[^>]*>{re.escape(text)}</a>', self.source)
        return html.unescape(found[1]) if found else None

    def fields(self):
        inputs = [each for tag, each in self.elements if tag == "input" and "name" in each]
        sent = [each for each in inputs if each.get("type") != "checkbox" or "checked" in each]
        return {each["name"]: each.get("value", "") for each in sent}


@dataclass
class Visitor:
    http: httpx.Client

    @classmethod
    def of(cls, gateway):
        options = {"timeout": PATIENCE, "trust_env": False, "follow_redirects": True}
        return cls(httpx.Client(base_url=gateway.url, **options))

    def open(self, url, **options):
        return Page(self.http.get(url, **options))

    def until(self, url, text):
        """Open a page until it has this text. A slow read shows up only on a later visit."""
        return until(lambda: (page := self.open(url)) and text in page.text and page)

    def whole(self, url):
        """Open a page until all that it shows was read for this visit."""

        def is_whole(page):
            return page.status != 503 and not page.values("div", "data-behind")

        return until(lambda: is_whole(page := self.open(url)) and page)

    def post(self, url, **fields):
        if "tenure_csrf" not in self.http.cookies:
            self.open("/login")
        return Page(self.http.post(url, data={"csrf": self.http.cookies["tenure_csrf"], **fields}))

    def answer(self, question, **changes):
        """Send the form of a page that asks first."""
        return self.post(question.values("form", "action")[-1], **(question.fields() | changes))

    def log_in(self, token):
        page = self.post("/login", token=token)
        assert page.url.path == "/", page.text
        return self
