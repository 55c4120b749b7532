import crypto from 'crypto';

function check(r) {
  const got = r.headersIn['X-Hub-Signature-256'] || '';
  const want = 'sha256=' + crypto.createHmac('sha256', '@SECRET@').update(r.requestBuffer || '').digest('hex');
  let difference = got.length ^ want.length;
  for (let i = 0; i < want.length; i++) difference |= want.charCodeAt(i) ^ got.charCodeAt(i);
  if (difference) r.return(401, '');
  else r.internalRedirect('@hermes');
}

export default { check };
