// A chat API on Express. Usage is read from the response, so the handler has nothing to report.
import express from 'express';
import OpenAI from 'openai';
import { rateLimit } from 'tokenweir/express';
import { announce, host, port, provider } from './support/environment.js';

const openai = new OpenAI(provider);
const app = express();

app.use(express.json({ limit: '10mb' }));
app.use('/v1', rateLimit({ limits: [{ requests: 60, tokens: 40_000 }] }));

app.post('/v1/chat/completions', async (req, res) => {
  res.json(await openai.chat.completions.create({ ...req.body, stream: false }, { signal: req.tokenweir.signal }));
});

const server = app.listen(port, host, () => announce(server.address()));
