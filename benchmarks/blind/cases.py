"""Sizes, inputs and PyTorch references for twelve first-draft CUDA programs written blind."""

import math

import torch
import torch.nn.functional as F
from cases import Case, blank, normal, uniform


def _arange(n, like):
    return torch.arange(n, device=like.device, dtype=like.dtype)


def _fdtd_make(d, nx, ny, nsteps):
    return dict(
        Ez=normal(d, ny, nx),
        Hx=normal(d, ny, nx),
        Hy=normal(d, ny, nx),
        eps_r=1 + 3 * uniform(d, ny, nx),
        nx=nx,
        ny=ny,
        nsteps=nsteps,
        courant=0.5,
    )


def _fdtd(Ez, Hx, Hy, eps_r, nsteps, courant, **_):
    row, col = torch.zeros_like(Ez[:1]), torch.zeros_like(Ez[:, :1])
    gain = courant / eps_r
    for _step in range(nsteps):
        Hx = torch.sub(Hx, Ez.diff(dim=0, append=row), alpha=courant)
        Hy = torch.add(Hy, Ez.diff(dim=1, append=col), alpha=courant)
        Ez = torch.addcmul(Ez, gain, Hy.diff(dim=1, prepend=col) - Hx.diff(dim=0, prepend=row))
    return dict(Ez=Ez, Hx=Hx, Hy=Hy)


def _ocean_make(d, ncol, nlev):
    return dict(
        told=10 + 4 * normal(d, ncol, nlev),
        akt=1e-3 + 0.1 * uniform(d, ncol, nlev),
        tnew=blank(d, ncol, nlev),
        gam=blank(d, ncol, nlev),
        ncol=ncol,
        nlev=nlev,
        dt=900.0,
        dz=5.0,
    )


def _ocean(told, akt, nlev, dt, dz, **_):
    rhs = told.t().contiguous()
    upper = (akt * (-dt / dz**2)).t().contiguous()
    upper[-1] = 0
    a = g = t = torch.zeros_like(rhs[0])
    gam, tnew = [], []
    for k in range(nlev):
        bet = 1 - a - upper[k] - a * g
        g, t = upper[k] / bet, (rhs[k] - a * t) / bet
        a = upper[k]
        gam.append(g)
        tnew.append(t)
    for k in range(nlev - 2, -1, -1):
        tnew[k] = tnew[k] - gam[k] * tnew[k + 1]
    return dict(tnew=torch.stack(tnew).t().contiguous(), gam=torch.stack(gam).t().contiguous())


def _ct_make(d, size, numViews, numBins):
    angles = torch.arange(numViews, device=d, dtype=torch.float32) * (math.pi / numViews)
    return dict(
        sinogram=normal(d, numViews, numBins),
        angles=angles,
        slice=blank(d, size, size),
        size=size,
        numViews=numViews,
        numBins=numBins,
    )


def _ct(sinogram, angles, size, numViews, numBins, **_):
    axis = (_arange(size, sinogram) - (size - 1) / 2) * (2 / numBins)  # the detector spans -1 to 1
    total = sinogram.new_zeros(size, size)
    for views, theta in zip(sinogram.split(60), angles.split(60), strict=True):
        grid = sinogram.new_zeros(len(theta), size, size, 2)
        grid[..., 0] = theta.cos()[:, None, None] * axis + theta.sin()[:, None, None] * axis[:, None]
        total += F.grid_sample(views[:, None, None], grid, padding_mode="zeros", align_corners=False).sum((0, 1))
    return dict(slice=total * (math.pi / numViews))


def _bond_make(d, NumBonds, NumPeriods):
    return dict(
        CashFlows=0.5 + 2 * uniform(d, NumBonds, NumPeriods),
        ZeroCurve=0.02 + 0.03 * uniform(d, NumPeriods),
        Spread=0.04 * uniform(d, NumBonds),
        Price=blank(d, NumBonds),
        Duration=blank(d, NumBonds),
        Convexity=blank(d, NumBonds),
        NumBonds=NumBonds,
        NumPeriods=NumPeriods,
        YearFraction=0.25,
    )


def _bond(CashFlows, ZeroCurve, Spread, NumPeriods, YearFraction, **_):
    period = _arange(NumPeriods, CashFlows) + 1
    time = period * YearFraction
    growth = 1 + (ZeroCurve + Spread[:, None]) * YearFraction
    pv = CashFlows / growth**period
    price = pv.sum(1)
    first = (pv * time / growth).sum(1)
    second = (pv * (time * (time + YearFraction)) / growth.square()).sum(1)
    return dict(Price=price, Duration=first / price, Convexity=second / price)


def _lomb_make(d, nobs, nfreq):
    t = 30 * uniform(d, nobs)
    return dict(
        t=t,
        mag=0.1 * torch.sin(4.4 * t) + normal(d, nobs),
        power=blank(d, nfreq),
        nobs=nobs,
        nfreq=nfreq,
        f0=0.125,
        df=1.5 / nfreq,
    )


def _lomb(t, mag, nfreq, f0, df, **_):
    power = []
    for w in (2 * math.pi * (f0 + _arange(nfreq, t) * df)).split(8192):
        twice = 2 * w[:, None] * t
        wtau = 0.5 * torch.atan2(twice.sin().sum(1), twice.cos().sum(1))
        phase = w[:, None] * t - wtau[:, None]
        c, s = phase.cos(), phase.sin()
        cc, ss = c.square().sum(1).clamp(min=1e-4), s.square().sum(1).clamp(min=1e-4)
        power.append(0.5 * ((c @ mag) ** 2 / cc + (s @ mag) ** 2 / ss))
    return dict(power=torch.cat(power))


def _bilateral_make(d, width, height, radius):
    return dict(
        src=uniform(d, height, width),
        dst=blank(d, height, width),
        width=width,
        height=height,
        radius=radius,
        sigma_space=3.0,
        sigma_range=0.2,
    )


def _bilateral(src, width, height, radius, sigma_space, sigma_range, **_):
    padded = F.pad(src[None, None], (radius,) * 4, mode="replicate")[0, 0]
    total, weights = torch.zeros_like(src), torch.zeros_like(src)
    for i in range(2 * radius + 1):
        for j in range(2 * radius + 1):
            value = padded[i : i + height, j : j + width]
            near = math.exp(-((i - radius) ** 2 + (j - radius) ** 2) / (2 * sigma_space**2))
            alike = (value - src).square_().mul_(-0.5 / sigma_range**2).exp_()
            total.addcmul_(alike, value, value=near)
            weights.add_(alike, alpha=near)
    return dict(dst=total / weights)


def _fir_make(d, n_chan, n_in, n_taps, decim):
    return dict(
        x=normal(d, n_chan, n_in),
        h=normal(d, n_taps) / n_taps**0.5,
        y=blank(d, n_chan, -(-n_in // decim)),
        n_chan=n_chan,
        n_in=n_in,
        n_taps=n_taps,
        decim=decim,
    )


def _fir(x, h, n_in, n_taps, decim, **_):
    n = 1 << (n_in + n_taps - 1).bit_length()
    full = torch.fft.irfft(torch.fft.rfft(x, n) * torch.fft.rfft(h, n), n)
    return dict(y=full[:, :n_in:decim].contiguous())


def _shape_make(d, samples, n):
    return dict(
        obs=torch.exp(0.4 * normal(d, samples, n)),
        skewness=blank(d, samples),
        kurtosis=blank(d, samples),
        jarque_bera=blank(d, samples),
        samples=samples,
        n=n,
    )


def _shape(obs, n, **_):
    dev = obs - obs.mean(1, keepdim=True)
    sq = dev * dev
    m2, m3, m4 = sq.mean(1), (sq * dev).mean(1), (sq * sq).mean(1)
    s = torch.where(m2 > 0, m3 / m2**1.5, 0.0)
    k = torch.where(m2 > 0, m4 / m2**2 - 3, 0.0)
    return dict(skewness=s, kurtosis=k, jarque_bera=n / 6 * (s * s + k * k / 4))


def _harris_make(d, rows, cols):
    return dict(d_img=uniform(d, rows, cols), d_resp=blank(d, rows, cols), rows=rows, cols=cols, kappa=0.04)


def _harris(d_img, kappa, **_):
    p = F.pad(d_img[None, None], (3, 3, 3, 3), mode="replicate")[0, 0]
    gx, gy = p[:, 2:] - p[:, :-2], p[2:] - p[:-2]
    gx, gy = gx[:-2] + 2 * gx[1:-1] + gx[2:], gy[:, :-2] + 2 * gy[:, 1:-1] + gy[:, 2:]
    xx, yy, xy = (F.avg_pool2d((a * b)[None], 5, stride=1)[0] for a, b in ((gx, gx), (gy, gy), (gx, gy)))
    return dict(d_resp=xx * yy - xy * xy - kappa * (xx + yy) ** 2)


def _asian_make(d, nOptions, nPaths, nFixings):
    return dict(
        S0=80 + 40 * uniform(d, nOptions),
        K=80 + 40 * uniform(d, nOptions),
        vol=0.1 + 0.4 * uniform(d, nOptions),
        Z=normal(d, nPaths, nFixings),
        call=blank(d, nOptions),
        put=blank(d, nOptions),
        nOptions=nOptions,
        nPaths=nPaths,
        nFixings=nFixings,
        r=0.03,
        T=1.0,
    )


def _asian(S0, K, vol, Z, nFixings, r, T, **_):
    dt = T / nFixings
    brownian, time = Z.cumsum(1) * dt**0.5, (_arange(nFixings, Z) + 1) * dt
    growth = [torch.addcmul((r - v * v / 2) * time, v, brownian).exp_().mean(2) for v in vol[:, None, None].split(128)]
    gain = S0[:, None] * torch.cat(growth) - K[:, None]
    discount = math.exp(-r * T)
    return dict(call=discount * gain.clamp(min=0).mean(1), put=discount * (-gain).clamp(min=0).mean(1))


def _logistic_make(d, N, D):
    return dict(
        X=normal(d, N, D),
        labels=(uniform(d, N) < 0.4).float(),
        w=normal(d, D) / D**0.5,
        err=blank(d, N),
        grad=blank(d, D),
        N=N,
        D=D,
        bias=-0.25,
        l2=0.01,
    )


def _logistic(X, labels, w, N, bias, l2, **_):
    err = torch.sigmoid(X @ w + bias) - labels
    return dict(err=err, grad=X.t() @ err / N + l2 * w)


def _polyline_make(d, num_points, num_segments):
    return dict(
        points=3 * normal(d, num_points, 2),
        vertices=(0.1 * normal(d, num_segments + 1, 2)).cumsum(0),
        distance=blank(d, num_points),
        num_points=num_points,
        num_segments=num_segments,
    )


def _polyline(points, vertices, **_):
    vx, vy = vertices.t().contiguous()
    ex, ey = vx.diff(), vy.diff()
    length2 = (ex * ex + ey * ey).clamp(min=1e-20)
    best = []
    for p in points.split(65536):
        px, py = p[:, :1] - vx[:-1], p[:, 1:] - vy[:-1]
        t = (px * (ex / length2)).addcmul_(py, ey / length2).clamp_(0, 1)
        dx, dy = px.addcmul_(t, ex, value=-1), py.addcmul_(t, ey, value=-1)
        best.append(dx.square_().addcmul_(dy, dy).amin(1))
    return dict(distance=torch.cat(best).sqrt())


CASES = {
    "fdtd_cavity": Case(
        dict(nx=2560, ny=2048, nsteps=16), dict(nx=53, ny=37, nsteps=5), _fdtd_make, _fdtd, tolerance=2e-5
    ),
    "ocean_mixing": Case(dict(ncol=400000, nlev=60), dict(ncol=301, nlev=23), _ocean_make, _ocean, tolerance=2e-5),
    "ct_backproject": Case(
        dict(size=768, numViews=480, numBins=1024),
        dict(size=45, numViews=71, numBins=53),
        _ct_make,
        _ct,
        tolerance=5e-4,
    ),
    "bond_risk": Case(
        dict(NumBonds=800000, NumPeriods=120), dict(NumBonds=523, NumPeriods=37), _bond_make, _bond, tolerance=5e-5
    ),
    "lomb_scargle": Case(dict(nobs=4000, nfreq=32768), dict(nobs=157, nfreq=331), _lomb_make, _lomb, tolerance=5e-4),
    "bilateral_denoise": Case(
        dict(width=2048, height=1536, radius=5),
        dict(width=59, height=43, radius=3),
        _bilateral_make,
        _bilateral,
        tolerance=2e-5,
    ),
    "fir_decimate": Case(
        dict(n_chan=32, n_in=1000000, n_taps=255, decim=4),
        dict(n_chan=5, n_in=1013, n_taps=149, decim=3),
        _fir_make,
        _fir,
        tolerance=2e-5,
    ),
    "shape_statistics": Case(
        dict(samples=120000, n=1000), dict(samples=37, n=601), _shape_make, _shape, tolerance=5e-5
    ),
    "harris_corners": Case(dict(rows=6000, cols=6400), dict(rows=45, cols=71), _harris_make, _harris, tolerance=2e-5),
    "asian_options": Case(
        dict(nOptions=600, nPaths=10000, nFixings=52),
        dict(nOptions=13, nPaths=613, nFixings=19),
        _asian_make,
        _asian,
        tolerance=5e-5,
    ),
    "logistic_gradient": Case(dict(N=200000, D=500), dict(N=777, D=139), _logistic_make, _logistic, tolerance=2e-5),
    "polyline_distance": Case(
        dict(num_points=250000, num_segments=1400),
        dict(num_points=587, num_segments=301),
        _polyline_make,
        _polyline,
        tolerance=2e-5,
    ),
}
