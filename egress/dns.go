package egress

import (
	"errors"
	"net"
	"time"

	"github.com/miekg/dns"
)

const (
	maxQuerySize = 1232
	answerTTL    = 30
)

func (l *Link) serveUDP(conn net.PacketConn) {
	buf := make([]byte, maxQuerySize)
	for {
		n, from, err := conn.ReadFrom(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		query := new(dns.Msg)
		// Waiting leaves a flood in the socket's buffer, where the kernel drops it for free.
		if waitErr := l.queries.Wait(l.ctx); waitErr != nil || err != nil {
			continue
		}
		if err := query.Unpack(buf[:n]); err != nil {
			continue
		}
		l.admit(func() {
			reply := l.answer(query)
			reply.Truncate(dns.MinMsgSize)
			if packet, err := reply.Pack(); err == nil {
				_, _ = conn.WriteTo(packet, from)
			}
		})
	}
}

func (l *Link) serveDNSStream(raw *net.TCPConn) {
	conn := dns.Conn{Conn: raw}
	for {
		_ = conn.SetDeadline(time.Now().Add(l.gateway.timeouts.message))
		query, err := conn.ReadMsg()
		if err != nil {
			return
		}
		if err := l.queries.Wait(l.ctx); err != nil {
			return
		}
		if err := conn.WriteMsg(l.answer(query)); err != nil {
			return
		}
	}
}

func (l *Link) answer(query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable, reply.Rcode = true, dns.RcodeRefused
	policy := l.policy()
	ordinary := query.Opcode == dns.OpcodeQuery && len(query.Question) == 1 && query.Question[0].Qclass == dns.ClassINET
	if policy == nil || !ordinary {
		return reply
	}
	q := query.Question[0]
	name, err := canonical(q.Name)
	if err != nil {
		reply.Rcode = dns.RcodeNameError
		return reply
	}
	v := policy.lookup(name)
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET}
	reply.Rcode = dns.RcodeSuccess
	switch q.Qtype {
	case dns.TypeA:
		// A refused name has an address too, so that the client connects and can be told why.
		if v.action != refuse {
			_, err = l.gateway.resolver.resolve(l.ctx, name)
			if l.gateway.upstream.leavesToProxy(err) {
				err = nil
			}
			if err != nil {
				break
			}
			header.Ttl = answerTTL
		}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: l.names.address(name).AsSlice()}}
	case dns.TypeTXT, dns.TypeMX, dns.TypeSRV, dns.TypeNS, dns.TypeCNAME, dns.TypeSOA, dns.TypeCAA:
		if v.action == refuse {
			reply.Rcode = dns.RcodeRefused
			break
		}
		reply.Answer, err = l.gateway.resolver.query(l.ctx, name, q.Qtype)
		for _, rr := range reply.Answer {
			rr.Header().Name = q.Name
		}
	default:
		// The link has no IPv6, and HTTPS records would let a client encrypt its SNI.
		return reply
	}
	l.record("dns", target{name: name}, name, v)
	if err == errNoSuchName {
		reply.Rcode = dns.RcodeNameError
	} else if err != nil && err != errNoAddress {
		reply.Rcode = dns.RcodeServerFailure
	}
	return reply
}
