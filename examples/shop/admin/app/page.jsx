"use client";

import { useEffect, useState } from "react";

export default function Page() {
  const [me, setMe] = useState("…");
  useEffect(() => {
    fetch(`${process.env.NEXT_PUBLIC_API_URL}/me`, { credentials: "include" })
      .then((answer) => answer.json())
      .then(setMe, () => setMe("The API does not answer this page"));
  }, []);
  return (
    <main>
      <h1>Admin</h1>
      <p id="me">{me}</p>
    </main>
  );
}
