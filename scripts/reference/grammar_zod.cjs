// Writes schemas as Zod 4 does, each with a document that it accepts. It needs `npm install zod`.
//
// node scripts/reference/grammar_zod.cjs > internal/text/grammar/testdata/zod.jsonl
const { z } = require("zod");

const Category = z.object({
  name: z.string(),
  get children() {
    return z.array(Category);
  },
});
const Invoice = z.object({
  id: z.uuid(),
  customer: z.object({ name: z.string().min(1).max(80), email: z.email().optional() }),
  issued: z.iso.date(),
  lines: z.array(z.object({ description: z.string(), quantity: z.int().positive(), price: z.number().nonnegative() })).min(1),
  status: z.enum(["draft", "sent", "paid"]).default("draft").describe("Where it stands"),
  notes: z.string().nullable(),
});
const invoice = {
  id: "3f2b8c1e-9d4a-4b6f-8a21-7c5e0d9f1a34",
  customer: { name: "Northwind Traders", email: "accounts@northwind.example" },
  issued: "2025-03-14",
  lines: [
    { description: "Oak writing desk with two drawers", quantity: 2, price: 349.99 },
    { description: "Delivery and assembly on the third floor", quantity: 1, price: 60 },
  ],
  status: "sent",
  notes: "Payment is due within thirty days. Please quote the invoice number with your transfer.",
};
const Result = z.discriminatedUnion("ok", [
  z.object({ ok: z.literal(true), value: z.number() }),
  z.object({ ok: z.literal(false), error: z.string() }),
]);

const cases = [
  [Invoice, invoice],
  [Category, { name: "a", children: [{ name: "b", children: [] }] }],
  [Result, { ok: false, error: "no" }],
  [z.int(), -9007199254740991],
  [z.int32(), 2147483647],
  [z.float64(), 0.25],
  [z.number().gt(0).lt(1), 0.125],
  [z.tuple([z.string(), z.number()]), ["a", 1]],
  [z.tuple([z.string()], z.boolean()), ["a", true, false]],
  [z.record(z.string(), z.int()), { a: 1, b: 2 }],
  [z.record(z.enum(["x", "y"]), z.number()), { x: 1, y: 2 }],
  [z.looseObject({ a: z.null(), b: z.never().optional() }), { a: null, c: [1] }],
  [z.intersection(z.looseObject({ a: z.string() }), z.looseObject({ b: z.int() })), { a: "", b: 0 }],
  [z.union([z.string().length(2), z.array(z.any()).length(2), z.literal([1, "one"])]), [{}, 2]],
  [z.string().regex(/^[A-Z]{2}-\d+$/), "AB-12"],
  [z.string().startsWith("a.").endsWith("z").includes("m"), "a.m z"],
  [z.iso.datetime({ offset: true }), "2020-01-01T06:15:00.123+02:00"],
  [z.email(), "first.last+tag@mail.example.org"],
  [z.url(), "https://example.com/"],
  [z.ipv4(), "192.0.2.1"],
  [z.ipv6(), "2001:db8::1"],
  [z.base64(), "aGk="],
  [z.nanoid(), "V1StGXR8_Z5jdHi6B-myT"],
  [z.json(), { a: [1, "b", null] }],
];

for (const [type, example] of cases) {
  const written = new Set();
  for (const target of ["draft-2020-12", "draft-7"]) {
    const schema = z.toJSONSchema(type, { target });
    const body = JSON.stringify({ ...schema, $schema: undefined });
    if (!written.has(body)) {
      written.add(body);
      console.log(JSON.stringify({ schema, document: JSON.stringify(type.parse(example)) }));
    }
  }
}
