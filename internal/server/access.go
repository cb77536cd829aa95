package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// CheckOrigin reports an entry of Config.AllowOrigins that no browser would send.
func CheckOrigin(origin string) error {
	if origin == "*" {
		return nil
	}
	u, err := url.Parse(origin)
	if err != nil || u.Host == "" || strings.Contains(origin, "*") || !strings.EqualFold(origin, u.Scheme+"://"+u.Host) {
		return fmt.Errorf("%q is not an origin; give a scheme and a host with no path, as in http://localhost:3000, or *", origin)
	}
	return nil
}

// checkSite keeps out the web pages that a user's browser happens to have open. Such a
// page shows its Origin, or has pointed a name of its own at loopback.
func (s *server) checkSite(x *exchange) error {
	x.w.Header().Add("Vary", "Origin")
	local, _ := x.r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if host := hostname("//" + x.r.Host); local != nil && local.IP.IsLoopback() && x.r.Host != "" && !isLocal(host) &&
		!s.allows(func(allowed string) bool { return host == hostname(allowed) }) {
		return newError(http.StatusForbidden, "host_not_allowed", "the Host %.100q is not this machine; use localhost, or name it with --allow-origin", x.r.Host)
	}
	origin := x.r.Header.Get("Origin")
	if _, host, _ := strings.Cut(origin, "://"); origin == "" || host != "" && strings.EqualFold(host, x.r.Host) {
		return nil
	}
	if !s.allows(func(allowed string) bool { return strings.EqualFold(origin, allowed) }) {
		return newError(http.StatusForbidden, "origin_not_allowed", "the Origin %.100q may not call this server; name it with --allow-origin", origin)
	}
	x.w.Header().Set("Access-Control-Allow-Origin", origin)
	x.w.Header().Set("Access-Control-Expose-Headers", "Retry-After")
	return nil
}

func (s *server) allows(matches func(allowed string) bool) bool {
	return slices.Contains(s.AllowOrigins, "*") || slices.ContainsFunc(s.AllowOrigins, matches)
}

func hostname(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return address
	}
	return strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
}

func isLocal(host string) bool {
	ip := net.ParseIP(host)
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || ip.IsLoopback() || ip.IsUnspecified()
}

// answerPreflight needs no key, because browsers send none with it.
func answerPreflight(x *exchange) {
	header := x.w.Header()
	header.Set("Access-Control-Allow-Methods", "GET, POST")
	header.Set("Access-Control-Allow-Headers", x.r.Header.Get("Access-Control-Request-Headers"))
	header.Set("Access-Control-Max-Age", "600")
	x.status = http.StatusNoContent
	x.w.WriteHeader(x.status)
}

func (s *server) checkKey(x *exchange) error {
	if s.APIKey == "" {
		return nil
	}
	scheme, key, _ := strings.Cut(x.r.Header.Get("Authorization"), " ")
	// Hashes have one length, so the time does not give away the key's.
	got, want := sha256.Sum256([]byte(strings.TrimSpace(key))), sha256.Sum256([]byte(s.APIKey))
	if subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer") {
		return nil
	}
	x.w.Header().Set("WWW-Authenticate", "Bearer")
	return newError(http.StatusUnauthorized, "invalid_api_key", "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'")
}
