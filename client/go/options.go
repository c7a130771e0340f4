package tenure

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	defaultPort     = "7400"
	defaultTimeout  = 30 * time.Second
	maxMessageBytes = 40 << 20
	windowBytes     = 4 << 20 // HTTP/2's flow control lets a whole delivery through at once.
)

// An Option configures a [Client].
type Option func(*config)

// WithAddress names one or more nodes as HOST:PORT, with commas between. Any one node is enough.
// The default is $TENURE_ADDRESS, or else localhost:7400.
func WithAddress(address string) Option { return func(c *config) { c.address = address } }

// WithToken gives the bearer token for a secured cluster. The default is $TENURE_TOKEN.
func WithToken(token string) Option { return func(c *config) { c.token = token } }

// WithTLSCA turns TLS on, and trusts the authorities in a PEM file. The default is $TENURE_TLS_CA.
func WithTLSCA(path string) Option { return func(c *config) { c.tlsCA = path } }

// WithTLS turns TLS on or off. Without [WithTLSCA], the system's authorities are trusted. The
// default is $TENURE_TLS.
func WithTLS(on bool) Option { return func(c *config) { c.tls = &on } }

// WithTimeout limits each call whose context has no deadline. The default is 30 seconds.
func WithTimeout(timeout time.Duration) Option { return func(c *config) { c.timeout = timeout } }

// WithLogger says where to warn of outages. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(c *config) { c.logger = logger } }

type config struct {
	address, token, tlsCA string
	tls                   *bool
	timeout               time.Duration
	logger                *slog.Logger
}

func configFromEnvironment() config {
	return config{
		address: cmp.Or(variable("TENURE_ADDRESS"), "localhost"),
		token:   variable("TENURE_TOKEN"),
		tlsCA:   variable("TENURE_TLS_CA"),
		timeout: defaultTimeout,
	}
}

// variable drops the quotes that an environment file may have left around a value.
func variable(name string) string {
	return strings.Trim(strings.TrimSpace(os.Getenv(name)), `'"`)
}

var addressPattern = regexp.MustCompile(`^(\[[0-9A-Za-z:.%]+\]|[\w.-]+)(?::(\d+))?$`)

func (c *config) seeds() ([]string, error) {
	var seeds []string
	for _, address := range strings.Fields(strings.ReplaceAll(c.address, ",", " ")) {
		match := addressPattern.FindStringSubmatch(address)
		if match == nil {
			return nil, invalid("the address %q is not HOST:PORT", address)
		}
		host, port := match[1], cmp.Or(match[2], defaultPort)
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return nil, invalid("the port of %q must be from 1 to 65535", address)
		}
		seeds = append(seeds, host+":"+port)
	}
	if len(seeds) == 0 {
		return nil, invalid("the address is empty; give HOST:PORT, or several with commas")
	}
	return seeds, nil
}

func (c *config) dialOptions() ([]grpc.DialOption, error) {
	transport, err := c.transportCredentials()
	if err != nil {
		return nil, err
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithNoProxy(),
		grpc.WithDisableRetry(),
		grpc.WithInitialWindowSize(windowBytes),
		grpc.WithInitialConnWindowSize(windowBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
	}
	token := strings.TrimSpace(c.token)
	if strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, invalid("the token holds characters that no token has")
	}
	if token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearerToken(token)))
	}
	return options, nil
}

func (c *config) transportCredentials() (credentials.TransportCredentials, error) {
	on, err := c.usesTLS()
	if !on {
		return insecure.NewCredentials(), err
	}
	if c.tlsCA == "" {
		return credentials.NewTLS(&tls.Config{}), nil
	}
	pem, err := os.ReadFile(c.tlsCA)
	if err != nil {
		return nil, invalid("cannot read the CA file: %v", err)
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(pem) {
		return nil, invalid("the CA file %s holds no PEM certificate", c.tlsCA)
	}
	return credentials.NewTLS(&tls.Config{RootCAs: authorities}), nil
}

func (c *config) usesTLS() (bool, error) {
	if c.tls != nil {
		return *c.tls, nil
	}
	value := variable("TENURE_TLS")
	switch strings.ToLower(value) {
	case "1", "true", "yes", "on":
		return true, nil
	case "", "0", "false", "no", "off":
		return c.tlsCA != "", nil
	}
	return false, invalid("TENURE_TLS is %q; give true or false", value)
}

type bearerToken string

func (t bearerToken) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(t)}, nil
}

// RequireTransportSecurity is false, since a proxy beside the program may be what adds TLS.
func (bearerToken) RequireTransportSecurity() bool { return false }
