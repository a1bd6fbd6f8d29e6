"""Typical objects of the libraries that analysts use most.

Each case is the cells that make them (separated by `;;`), a cell that changes them, and an expression that shows them.
"""

PD = "import numpy as np, pandas as pd; df = pd.DataFrame({'x': np.arange(30.), 'k': list('abc') * 10})\n"
XY = PD + "df['y'] = df.x * 2 + np.random.rand(30); X, y = df[['x']], df.y ;; "
CASES = {
    "numpy": (
        "import numpy as np; rng = np.random.default_rng(1); a = rng.random((200, 50)) ;; "
        "row, masked, rec = a[3], np.ma.masked_less(a[0], 0.5), np.rec.fromrecords([(1, 'a')], names='n,s')",
        "row[:] = 0; masked.mask = False; rec.n += 1; rng.random()",
        "a.sum(), np.shares_memory(a, row), masked.count(), rec.n, rng.random()",
    ),
    "pandas": (
        PD + "df.name = 'jan'; df.attrs['unit'] = 'kg' ;; groups, window = df.groupby('k'), df.x.rolling(3) ;; "
        "styled = df.style.format(precision=1)\nwith pd.ExcelWriter('o.xlsx', engine='openpyxl') as w: df.to_excel(w)\n"
        "book = pd.ExcelFile('o.xlsx', engine='openpyxl')",
        "df.name = 'feb'; df.loc[0, 'x'] = 9; df.attrs.clear(); styled.format(precision=3)",
        "df.name, df.attrs, groups.x.sum(), window.mean().sum(), styled.to_string(), book.parse().shape",
    ),
    "polars": (
        "import polars as pl; df = pl.DataFrame({'k': list('aab'), 'v': [1, 2, 3]}) ;; "
        "s, e, lazy, groups = df['v'], pl.col('v') * 2, df.lazy().filter(pl.col('v') > 1), df.group_by('k')",
        "s[0] = 9; df[1, 'v'] = 7",
        "s.to_list(), df.select(e), lazy.collect(), groups.len().sort('k')",
    ),
    "pyarrow": (
        "import pyarrow as pa, pyarrow.parquet as pq, pyarrow.compute as pc; t = pa.table({'v': [1, None]}) ;; "
        "pq.write_table(t, 't.parquet'); parts = [t.slice(1), t.schema, pc.field('v') > 0]",
        "parts.pop(); pq.write_table(t.slice(1), 't.parquet')",
        "parts, pq.read_table('t.parquet')",
    ),
    "duckdb": (
        "import duckdb; con, disk = duckdb.connect(), duckdb.connect('d.db') ;; "
        "for c in (con, disk, duckdb): c.sql('create table t as from range(100) using sample 5 (reservoir, 1)')\ndel c"
        " ;; rel = con.sql('select sum(range) from t') ;; con.sql('insert into t values (1000)')",
        "con.sql('delete from t'); disk.sql('drop table t'); duckdb.sql('insert into t values (1)')",
        "rel.fetchall(), disk.sql('from t').fetchall(), duckdb.sql('from t').fetchall()",
    ),
    "sqlite3": (
        PD + "import sqlite3; con = sqlite3.connect(':memory:'); df.to_sql('t', con) ;; cur = con.cursor()",
        "cur.execute('delete from t'); con.commit()",
        "pd.read_sql('select sum(x) from t', con), cur.connection is con",
    ),
    "sqlalchemy": (
        PD + "import sqlalchemy as sa; engine = sa.create_engine('sqlite:///a.db'); df.to_sql('t', engine) ;; "
        "meta = sa.MetaData(); table = sa.Table('t', meta, autoload_with=engine); query = sa.select(table.c.x)",
        "with engine.begin() as c: c.execute(table.delete())",
        "pd.read_sql(query, engine).x.sum(), list(meta.tables)",
    ),
    "scipy": (
        "from scipy import interpolate, optimize, sparse, spatial, stats; m = sparse.lil_array((3, 3)) ;; "
        "law, f = stats.norm(1, 2), interpolate.CubicSpline([0, 1, 2], [0, 1, 4]); tree = spatial.KDTree([[0], [1]])\n"
        "best, test = optimize.minimize(lambda v: (v[0] - 1) ** 2, [0]), stats.ttest_1samp([1, 2, 4], 0)",
        "m[0, 0] = 1; best.x[0] = 5; f.c[:] = 0",
        "m.nnz, law.rvs(), f(1.5), tree.query([0.9]), best.x, test, test.confidence_interval()",
    ),
    "statsmodels": (
        XY + "import statsmodels.api as sm, statsmodels.formula.api as smf\ndef half(v): return v / 2 ;; "
        "fit = smf.ols('y ~ half(x) + C(k)', df).fit(); arima = sm.tsa.ARIMA(y, order=(1, 0, 0)).fit() ;; "
        "summary = fit.summary()",
        "summary.tables.pop(); fit.remove_data(); arima = None",
        "fit.predict(df.head(2)), fit.resid.sum(), len(summary.tables), arima.forecast()",
    ),
    "sklearn": (
        XY + "from sklearn import ensemble, model_selection, pipeline, preprocessing\n"
        "pipe = pipeline.make_pipeline(preprocessing.FunctionTransformer(lambda v: v + 1), "
        "ensemble.RandomForestRegressor(3)) ;; "
        "search = model_selection.GridSearchCV(pipe, {'randomforestregressor__max_depth': [1, 2]}, cv=2).fit(X, y)",
        "search.fit(X, -y); pipe.steps.pop()",
        "search.predict(X[:2]), search.best_params_, len(pipe)",
    ),
    "xgboost": (
        XY + "import xgboost as xgb; model = xgb.XGBRegressor(n_estimators=3).fit(X, y) ;; "
        "matrix = xgb.DMatrix(X, y); booster = xgb.train({}, matrix, 2)",
        "model.fit(X, -y); booster.set_attr(note='a')",
        "model.predict(X[:2]), booster.predict(matrix)[:2], booster.attributes()",
    ),
    "lightgbm": (
        XY + "import lightgbm as lgb; options = dict(verbose=-1, min_child_samples=2)\n"
        "model = lgb.LGBMRegressor(n_estimators=3, **options).fit(X, y) ;; "
        "booster = lgb.train(options, lgb.Dataset(X, y))",
        "model.fit(X, -y); booster = None",
        "model.predict(X[:2]), booster.predict(X[:2])",
    ),
    "matplotlib": (
        "import matplotlib.pyplot as plt; plt.rcParams['font.size'] = 7 ;; "
        "fig, ax = plt.subplots(); drawn = plt.hist([1, 2, 2]); line, = ax.plot([1, 2]); ax.set_title('a')",
        "ax.set_title('b'); line.set_ydata([0, 0]); plt.rcParams['font.size'] = 9",
        "ax.get_title(), line.get_ydata(), drawn[0], line.axes is ax, plt.rcParams['font.size'], fig.savefig('f.png')",
    ),
    "seaborn": (
        PD + "import seaborn as sns; sns.set_theme(style='dark') ;; grid = sns.relplot(df, x='x', y='x', col='k')",
        "grid.set_titles('t'); sns.set_theme(style='white')",
        "[ax.get_title() for ax in grid.axes.flat], sns.axes_style()['axes.facecolor']",
    ),
    "plotly": (
        PD + "import plotly.express as px, plotly.io as pio; pio.templates.default = 'simple_white' ;; "
        "fig = px.scatter(df, x='x', y='x', facet_col='k'); first = fig.data[0]",
        "fig.update_layout(title='t'); first.name = 'n'; pio.templates.default = 'none'",
        "fig.layout.title.text, first.name, first is fig.data[0], pio.templates.default, "
        "len(fig.add_hline(1, row=1, col=2).layout.shapes), fig.data[0].x[:2]",
    ),
    "altair": (
        PD + "import altair as alt ;; chart = alt.Chart(df).mark_bar().encode(x='k', y='sum(x)'); both = chart | chart",
        "chart.title = 't'",
        "chart.to_dict(), both.to_dict()",
    ),
    "openpyxl": (
        "import openpyxl; book = openpyxl.Workbook(); ws = book.active; ws.append([1, '=A1']) ;; "
        "ws['A1'].font = openpyxl.styles.Font(bold=True); ws.merge_cells('A3:B3'); book.save('b.xlsx')",
        "ws.column_dimensions['B'].width = 40; ws['A1'].font = openpyxl.styles.Font(); book.save('b.xlsx')",
        "ws.column_dimensions['B'].width, ws['A1'].font.b, list(ws.values), ws.merged_cells, book.save('c.xlsx')",
    ),
    "xlsxwriter": (
        "import xlsxwriter, pandas as pd; book = xlsxwriter.Workbook('w.xlsx'); ws = book.add_worksheet() ;; "
        "ws.write_row(0, 0, ['a', 1], book.add_format({'bold': True}))",
        "ws.write(1, 0, 'b')",
        "book.close(), pd.read_excel('w.xlsx', header=None)",
    ),
    "docx": (
        "import docx; report = docx.Document(); first = report.add_paragraph('a') ;; report.save('r.docx')",
        "first.text = 'b'; report.add_paragraph('c')",
        "[p.text for p in report.paragraphs], first.add_run('!').text, report.paragraphs[0].text",
    ),
    "pptx": (
        "import pptx; deck = pptx.Presentation(); slide = deck.slides.add_slide(deck.slide_layouts[0]) ;; "
        "slide.shapes.title.text = 'a'",
        "slide.shapes.title.text = 'b'",
        "deck.slides[0].shapes.title.text",
    ),
    "pypdf": (
        "import pypdf; writer = pypdf.PdfWriter(); writer.add_blank_page(9, 9); writer.write('a.pdf') ;; "
        "reader = pypdf.PdfReader('a.pdf'); page = reader.pages[0]",
        "page.rotate(90); writer.add_blank_page()",
        "page.rotation, len(writer.pages), page.mediabox, reader.pages[0].extract_text(), writer.write('b.pdf')[0]",
    ),
    "PIL": (
        "from PIL import Image, ImageDraw; Image.new('RGB', (9, 9), 'red').save('a.png') ;; "
        "images = [Image.open('a.png'), Image.new('P', (4, 4))]; canvas = Image.new('L', (4, 4)) ;; "
        "draw = ImageDraw.Draw(canvas)",
        "images[0].putpixel((0, 0), 0); canvas.putpixel((0, 0), 9)",
        "images[0].getpixel((0, 0)), images[0].format, draw.point((1, 1), 5), canvas.tobytes()",
    ),
    "geopandas": (
        "import geopandas as gpd; g = gpd.GeoDataFrame({'n': [1, 2]}, geometry=gpd.points_from_xy([0, 1], [0, 1]), "
        "crs=4326) ;; g.sindex",
        "g.to_crs(3857, inplace=True); g.loc[0, 'n'] = 5",
        "g, g.crs.to_epsg(), g.sindex.query(g.geometry[0])",
    ),
    "shapely": (
        "import shapely; shapes = [shapely.Point(0, 0).buffer(1), shapely.box(0, 0, 1, 1)] ;; "
        "tree = shapely.STRtree(shapes)",
        "shapes.pop()",
        "[s.area for s in shapes], tree.query(shapely.Point(0, 0))",
    ),
    "networkx": (
        "import networkx as nx; g = nx.path_graph(4) ;; nodes, part = g.nodes, g.subgraph([0, 1, 3])",
        "g.add_edge(0, 3); g.nodes[0]['c'] = 1",
        "g.edges, nodes(data=True), part.edges, g.add_node(9), 9 in nodes",
    ),
    "sympy": (
        "import sympy as sp; x = sp.Symbol('x', positive=True); f = sp.Function('f') ;; "
        "e, m = f(x) + sp.sqrt(x**2), sp.Matrix([[x, 1]]); fast = sp.lambdify(x, x**2, 'math')",
        "m[0] = 2; e = 0",
        "e.diff(x), m, fast(3), e.has(f), x.is_positive",
    ),
    "xarray": (
        "import xarray as xr; a = xr.DataArray([[1.0, 2]], dims=('t', 'x'), coords={'x': [5, 6]}) ;; "
        "data = a.to_dataset(name='v'); data.attrs['unit'] = 'K'",
        "data.v[0, 0] = 9; data.attrs.clear()",
        "a.values, data.v.sel(x=5).values, data.attrs",
    ),
    "h5py": (
        "import h5py\nwith h5py.File('a.h5', 'w') as f: f['v'] = [1, 2] ;; opened = h5py.File('a.h5')",
        "opened = None",
        "opened['v'][:], bool(f)",
    ),
    "bs4": (
        "import bs4; soup = bs4.BeautifulSoup('<p>a<b>c</b></p>', 'html.parser') ;; tag = soup.b",
        "tag.string = 'd'",
        "soup, tag is soup.b, tag.parent.name",
    ),
    "lxml": (
        "from lxml import etree; root = etree.fromstring('<a><b/></a>') ;; child = root[0]",
        "child.text = 't'",
        "etree.tostring(root), child.getparent() is root",
    ),
    "pydantic": (
        "import pydantic\nclass Order(pydantic.BaseModel):\n n: int\n tags: list[str] = []\n _seen: int = 0 ;; "
        "order = Order(n='1'); order._seen = 2",
        "order.tags.append('a'); order._seen = 3",
        "order, order._seen, order.model_fields_set, Order(n='2'), Order.model_json_schema()",
    ),
    "jinja2": (
        "import jinja2; env = jinja2.Environment(); env.filters['twice'] = lambda v: v * 2 ;; "
        "template = env.from_string('{{ n | twice }}')",
        "env.filters['more'] = abs",
        "template.render(n=2), 'more' in env.filters",
    ),
    "tqdm": (
        PD + "from tqdm import tqdm; tqdm.pandas(disable=True) ;; for n in (bar := tqdm(range(3), disable=True)): pass",
        "del pd.Series.progress_apply; bar.total = 9",
        "df.x.progress_apply(abs).sum(), bar.total",
    ),
}
