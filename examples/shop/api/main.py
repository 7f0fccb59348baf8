"""The shop's API. Its items are in PostgreSQL, and its logins in Redis."""

import os
import secrets

import psycopg
from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from redis import Redis

GREETING = "Hello"

app = FastAPI()
app.add_middleware(CORSMiddleware, allow_origins=os.environ["ALLOW_ORIGINS"].split(), allow_credentials=True)
cache = Redis.from_url(os.environ["REDIS_URL"], decode_responses=True)


@app.get("/health")
def health() -> str:
    cache.ping()
    return "ok"


@app.get("/items")
def items() -> list[str]:
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        return [name for (name,) in db.execute("SELECT name FROM items ORDER BY name")]


@app.post("/login")
def login(name: str, response: Response) -> None:
    token = secrets.token_hex(16)
    cache.set(f"login:{token}", name)
    cache.rpush("logins", name)
    # A browser sends this only with requests from pages of the same site.
    response.set_cookie("login", token, httponly=True, samesite="strict")


@app.get("/me")
def me(request: Request) -> str:
    if "login" not in request.cookies:
        return "Not logged in"
    name = cache.get(f"login:{request.cookies['login']}")
    return f"{GREETING}, {name!s}" if name else "Unknown login"
