"""The browser app: `static` is the page, `api` what it asks for, and `runner` the work behind that.

Only `engine` calls the packages that find, mask and fill.
"""
