"use client";

/** @returns {import("react").ReactNode} */
export default function Page() {
  return <p id="label">LABEL</p>;
}
