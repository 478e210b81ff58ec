"""The browser app: `static` is the page, `api` what it asks for, and `remover` the work behind that."""
