// The CPU that a middleware adds to a request in Express, and what the request takes without it.
//
// The difference is small beside the noise of a network and a client. So requests go through Node's HTTP server over
// a stream in memory, and short runs with and without the middleware take turns.

import { createServer } from 'node:http';
import { Duplex } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import express from 'express';
import { MemoryStore, rateLimit } from 'express-rate-limit';
import { quotaMiddleware } from 'grantquota/express';
import { grantquota } from '../contenders.js';
import { createLoad, finish, options, profiled, untilStored } from '../load.js';
import { LIMITS } from '../workloads.js';

const { name = 'grantquota', workload, windowS = 60, users = 10_000, seconds = 4, profile } = options();
const CALLS_A_TURN = 200;

/** Both send the RateLimit and RateLimit-Policy headers. */
const MIDDLEWARE = {
  async grantquota() {
    const { quotas, counted } = await grantquota({ workload, windowS });
    const caller = ({ headers }) => ({ user: headers['x-user'], agent: headers['x-agent'] });
    return { handlers: [quotaMiddleware({ quotas, caller })], counted };
  },
  'express-rate-limit'() {
    const store = new MemoryStore();
    const common = { windowMs: 1000 * windowS, standardHeaders: 'draft-8', legacyHeaders: false };
    const grantOf = ({ headers }) => `${headers['x-user']}:${headers['x-agent']}`;
    const userOf = ({ headers }) => headers['x-user'];
    return {
      handlers: [
        rateLimit({ ...common, identifier: 'grant', limit: LIMITS.rate / 2, keyGenerator: grantOf }),
        rateLimit({ ...common, identifier: 'user', limit: LIMITS.rate, keyGenerator: userOf, store }),
      ],
      counted: async (user) => ({ rate: (await store.get(user)).totalHits }),
    };
  },
};

/** An app with these handlers, as a contender. Each call in flight has a connection of its own. */
function serve({ handlers, counted }) {
  const app = express();
  for (const handler of handlers) app.use(handler);
  const server = createServer(app.get('/reports', (_, response) => response.json({ ok: true })));
  const idle = [];

  function connect() {
    let answer;
    const socket = new Duplex({
      decodeStrings: false,
      read() {},
      write(chunk, _, done) {
        done();
        const text = String(chunk);
        if (text.startsWith('HTTP/') && !text.startsWith('HTTP/1.1 200')) throw new Error(`a request got ${text}`);
        if (text.endsWith('}')) answer();
      },
    });
    server.emit('connection', socket);
    return (request) =>
      new Promise((resolve) => {
        answer = resolve;
        socket.push(request);
      });
  }

  async function call(user, agent) {
    const send = idle.pop() ?? connect();
    await send(`GET /reports HTTP/1.1\r\nHost: api\r\nX-User: ${user}\r\nX-Agent: ${agent}\r\n\r\n`);
    // The response is finished in callbacks that are queued by now.
    await new Promise(process.nextTick);
    idle.push(send);
  }
  return { call, counted };
}


import onHeaders from 'on-headers';
import { createQuotas } from 'grantquota';
const F=()=>({ratelimit:'"grant_rate";r=4999999'+(Date.now()%10)+';t=60;a=49999999;w=60, "user_rate";r=49999999;t=60;a=49999999;w=60','ratelimit-policy':'"grant_rate";q=50000000;w=60, "user_rate";q=50000000;w=60','x-ratelimit-limit':'50000000','x-ratelimit-remaining':'4999999','x-ratelimit-reset':'1798888888'});
const set=res=>{const f=F();for(const k in f)res.setHeader(k,f[k])}; const S=Symbol();
const caller = ({ headers }) => ({ user: headers['x-user'], agent: headers['x-agent'] });
const V={bare:{handlers:[]}, erl:await MIDDLEWARE['express-rate-limit'](), ours:await MIDDLEWARE.grantquota()};
if(process.env.ALL){
const q=createQuotas({policy:{user:[{limit:1e8,per:'1m'}]}}); const h=await q.hold({user:'a',agent:'b'}); 
const stub=new Proxy({}, {}); const sq=Object.create(q,{hold:{value:async()=>h}});
const {quotas:real}=await grantquota({workload,windowS});
Object.assign(V,{
dict:{handlers:[(q,r,n)=>{const l=r.locals;delete r.locals;r.locals=l;n()}]},
onhClose:{handlers:[(q,r,n)=>{onHeaders(r,()=>set(r));r.on('close',()=>{});Promise.resolve().then(n)}]},
stub:{handlers:[quotaMiddleware({quotas:sq,caller})]},
});}
const L=[];for(const [k,v] of Object.entries(V)){const c=serve(v);const l=createLoad(c,{workload,users}); if(/erl|ours|holdOnly/.test(k)) for(let i=0;i<31000;i++)await l.next(); L.push({k,l,t:[]})}
await new Promise(r=>setTimeout(r,3000));
async function go(s){for(const x of L)x.t=[];for(const end=performance.now()+1000*s;performance.now()<end;){L.sort(()=>Math.random()-.5);for(const x of L){const b=process.cpuUsage();for(let i=0;i<100;i++)await x.l.next();const {user,system}=process.cpuUsage(b);x.t.push((user+system)/100);await nextTurn()}}}
await go(2);await profiled(profile,()=>go(seconds));
const med=t=>t.toSorted((a,b)=>a-b)[t.length>>1],mean=t=>t.reduce((a,b)=>a+b)/t.length,B=L.find(x=>x.k=='bare').t;
console.log('bare',med(B).toFixed(1),mean(B).toFixed(1));for(const k in V){const {t}=L.find(x=>x.k==k);console.log(k,(med(t)-med(B)).toFixed(1),(mean(t)-mean(B)).toFixed(1))}process.exit()
