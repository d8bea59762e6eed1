"""A WSGI app with one slow page."""


def rank_results():
    return max(sum(first * second % 97 for second in range(300)) for first in range(300))


def app(environ, start_response):
    body = "ok" if environ["PATH_INFO"] == "/health" else str(rank_results())
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [body.encode()]
