/**
 * React is told to keep out of the element that page.js writes to.
 * @param {{children: import("react").ReactNode}} props
 * @returns {import("react").ReactNode}
 */
export default function Layout({ children }) {
  return (
    <html lang="en">
      <head>
        <link rel="icon" href="data:," />
      </head>
      <body>
        {children}
        <pre id="result" suppressHydrationWarning dangerouslySetInnerHTML={{ __html: "" }} />
      </body>
    </html>
  );
}
