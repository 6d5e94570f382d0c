"""An admin page's form, filled and sent as a browser would."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, client, url, response=None):
        super().__init__()
        self.client, self.url = client, url
        self.response = client.get(url) if response is None else response
        self.fields, self._open, self._is_inert = {}, None, False
        self.feed(self.response.text)

    def __contains__(self, text):
        return text in self.response.text

    def __getitem__(self, name):
        (value,) = self.fields[name]
        return value

    @property
    def was_saved(self):
        return self.response.status_code == 302

    def save(self, changes=(), **more):
        data = self.fields | {"_save": "Save"} | dict(changes) | more
        return Page(self.client, self.url, self.client.post(self.url, data))

    def handle_starttag(self, tag, pairs):
        attributes = dict(pairs)
        name, kind = attributes.get("name"), attributes.get("type")
        if tag == "template" and "x-for" in attributes:
            self._is_inert = True
        elif self._is_inert:
            return
        elif tag in ("select", "textarea"):
            self._open = tag, name
            self.fields[name] = []
        elif tag == "option" and "selected" in attributes:
            self.fields[self._open[1]].append(attributes["value"])
        elif tag == "input" and name and kind not in ("submit", "file"):
            if kind == "text":
                self.fields.setdefault(name, []).append(attributes.get("value", ""))
            elif kind != "checkbox":
                self.fields[name] = [attributes.get("value", "")]
            elif "checked" in attributes:
                self.fields[name] = [attributes.get("value", "on")]

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open = None
        elif tag == "template":
            self._is_inert = False

    def handle_data(self, text):
        if self._open and self._open[0] == "textarea":
            self.fields[self._open[1]] = [text.removeprefix("\n").replace("\n", "\r\n")]
